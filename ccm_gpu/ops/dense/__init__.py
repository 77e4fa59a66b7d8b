"""Dense descriptors of the exposed field, and their Fisher vectors."""
