"""What all the work runs on: rows of tensors, the cache, threads, progress and atomic writes."""
