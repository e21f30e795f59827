"""Inductor's code for one call as an ordinary rewrite, whose block sizes, warps and stages are constants to search."""
