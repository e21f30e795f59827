"""A result as one module that stands in for the original and needs no mctl, and the test of that module."""
