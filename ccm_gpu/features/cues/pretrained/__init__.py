"""The cue of a frozen network."""
