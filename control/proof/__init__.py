"""The proof of a patch on the user's own program, which is built and run in scratch copies."""
