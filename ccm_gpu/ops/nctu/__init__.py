"""NCTU's global features."""
