"""Drafts of Triton targets: from the launches of a program, or from a source alone."""
