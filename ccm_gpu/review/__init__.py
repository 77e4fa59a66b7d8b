"""A person's review of an audit: the saved answers, what is learned from them, and the page."""
