"""The RUN folder and its figures."""
