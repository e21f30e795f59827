"""What runs in the user's Python. It may use only torch, Triton and the standard library of Python 3.10."""
