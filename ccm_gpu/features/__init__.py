"""Cues: the stages that turn an image into a vector."""
