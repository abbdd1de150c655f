"""Specifying, encoding and muxing the output."""
