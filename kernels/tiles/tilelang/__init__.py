"""TileLang: its own lowering gives the CUDA and the launches, and nvcc builds the cubin."""
