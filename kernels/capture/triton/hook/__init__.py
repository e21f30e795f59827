"""The hook that is copied to the program's Python. It needs Python 3.9, and imports only the standard library."""
