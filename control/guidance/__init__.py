"""Guidance: what is worth trying on a kernel, from its source and its earlier tasks. Nothing here runs anything."""
