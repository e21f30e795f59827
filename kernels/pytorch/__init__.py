"""PyTorch functions and modules as targets. Only `guest/` imports torch, and it runs in the user's own Python."""
