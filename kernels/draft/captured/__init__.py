"""The target file of a CUDA kernel, written from its source and from the launches that its program was seen to make."""
