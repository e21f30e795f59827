"""PyTorch functions and modules as targets. Only `guest/` imports torch, and it runs in the user's own Python."""


def makes_its_inputs(text: str) -> bool:
    """Whether a Python file is meant as a target by itself, and not as a program to run."""
    return "\ndef get_inputs(" in f"\n{text}"
