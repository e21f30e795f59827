"""Which tile language a source is in, and which this machine can build."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...records.errors import InfrastructureError, InputError
from ...records.rewrite import Language, python_language
from ..target.source import absolute
from . import install
from .excerpt import Excerpt
from .reader import TileReader, TritonReader
from .tilelang import install as tilelang_install
from .tilelang.reader import TileLangReader


def reader_for(path: Path, tables: Mapping[str, object]) -> type[TileReader]:
    """A file may hold kernels of both languages, so it is what the kernel's own names lead to that decides."""
    with suppress(InputError, OSError, ValueError, RecursionError):  # Either reader says what is wrong.
        excerpt = Excerpt(absolute(path.parent / str(tables["source"])), ())
        kernel = str(tables.get("kernel"))
        tree, kept = excerpt.take([kernel])
        text = "\n".join(kept.values()) if kernel in excerpt.functions else tree.texts[tree.main]
        if python_language(text) == "tilelang":
            return TileLangReader
    return TritonReader


def usable_languages(first: Language) -> list[Language]:
    """Those that are installed, in a version that is supported."""
    found: list[Language] = []
    with suppress(InfrastructureError):
        install.identify()
        found.append("triton")
    with suppress(InfrastructureError):
        tilelang_install.folder()
        found.append("tilelang")
    return sorted(found, key=lambda each: each != first)
