"""Image files, in every format."""
