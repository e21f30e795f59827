"""Watching the Triton launches of a program, through a hook in its own Python."""
