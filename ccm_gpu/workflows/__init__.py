"""What each command does, and the RUN folder that it writes."""
