"""Finding what is wrong in a labelled set."""
