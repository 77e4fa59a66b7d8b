"""The cues that come with the package."""
