"""Learning from a person's answers as they come: suggestions, the errors left, and what to ask next."""
