"""The kernel languages: what each must provide, and the table of them.

To add one, write a module with a `Language`, and give it a row in `LANGUAGES`. Compile workers import this package,
so it loads a language, and what a language needs, only on first use.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from ... import prompts

if TYPE_CHECKING:
    from ...records.rewrite import Rewrite
    from ..compile.messages import Toolchain
    from ..cpp.source import SourceTree
    from ..target.model import Target
    from ..target.reader import Reader

LANGUAGES = {
    "cuda": "mctl.kernels.languages.cuda.language:Cuda",
    "triton": "mctl.kernels.languages.triton.language:Triton",
    "tilelang": "mctl.kernels.languages.tilelang.language:TileLang",
}
"""Ledgers and tools hold these names. Rows are asked in order."""
DEFAULT_LANGUAGE = "cuda"
"""It reads a source that no language knows."""


class Language(Protocol):
    """A language in which kernels are written. Inherit from it to get its defaults.

    `read_target` asks `claims`, and then has the `reader` make a `Target`. That makes a job of each configuration,
    the job's toolchain builds it in a compile worker, and the target makes a candidate of the build.
    """

    name: str
    """Its key in the table."""
    label: str
    suffixes: tuple[str, ...]
    """Of the files that can hold a rewrite. A stored rewrite gets the first."""
    reader: "type[Reader[Any]]"
    toolchains: "tuple[Toolchain, ...]"
    comment: str
    """What starts a comment that runs to the end of its line."""
    fence: str
    """What Markdown calls its code."""
    rewrite_approach: str
    """The approach under which the trend rules count a model's rewrites in it."""
    runs_user_python: bool = False
    """Whether a compile does so, which then needs the user's approval."""
    takes_controls: bool = False
    """Whether its toolchains can stop at PTX, for a ptxas with compiler controls to go on."""
    patcher: str | None = None
    """The `Patcher` that applies a champion, as `module:name`. Patchers are a layer above the languages."""

    def claims(self, source: Path, kernel: str) -> bool:
        """Whether that kernel is in this language. If none claims it, the first with its suffix reads it."""
        return source.suffix in self.suffixes

    def recognises(self, code: str) -> bool:
        """Whether a rewrite, from a file with one of its suffixes, is in this language and not in another such."""
        return True

    def require_installed(self, folder: Path, stated: str | None = None) -> None:
        """For a target in that folder, which may state its Python. Raises InfrastructureError.

        A loop's card can name only a language that passes.
        """

    def rewrite_prompt(self) -> str:
        """The part of a brief that tells a model how to write in it."""
        return prompts.load(f"rewrite_{self.name}")

    def check_model_written(self, rewrite: "Rewrite", base: "SourceTree") -> None:
        """Raises InputError for what a model's code may not do."""

    def check_model_keys(self, rewrite: "Rewrite", base: "Target", target: "Target") -> None:
        """The same for its keys, once they have been read as `target`."""


@cache
def language_named(name: str) -> Language:
    return resolve_name(LANGUAGES[name])()


def languages() -> Iterator[Language]:
    """Each is loaded as it is reached."""
    return map(language_named, LANGUAGES)


def language_built_by(front: str) -> Language:
    return next(language for language in languages() if any(each.name == front for each in language.toolchains))


def toolchain_named(front: str) -> "Toolchain":
    return next(each for each in language_built_by(front).toolchains if each.name == front)


def rewrite_suffixes() -> tuple[str, ...]:
    return tuple(dict.fromkeys(suffix for language in languages() for suffix in language.suffixes))
