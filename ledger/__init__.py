"""The ledger: every fact about a project's tasks, in one SQLite file."""

from .place import Place
from .store import Ledger

__all__ = ["Ledger", "Place"]
