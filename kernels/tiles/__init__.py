"""Triton and TileLang kernels: read without running them, compiled ahead of time, and launched like any other cubin."""
