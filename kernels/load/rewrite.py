"""A rewrite as a target: its own code, parameters and launch, on the problem of the target that it rewrites."""

import re
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...records.base import Configuration
from ...records.errors import InputError, suggest
from ...records.rewrite import REWRITE_PARAMETER, Rewrite
from ..expr import Expression
from ..languages import language_named, rewrite_suffixes
from ..languages.cuda.hints import Hint
from ..target.model import Target
from ..target.steps import leaves, members
from .target import read_target

Tables = dict[str, Any]

# These describe one space, so a rewrite with its own [params] inherits none of them.
_SPACE = ("params", "derived", "baseline", "restrictions", "bind", "options")
OWN_KEYS = ("kernel", *_SPACE, "launch", "flags", "extra_args")
_PROBLEM_KEYS = ("capture", "symbols", "shapes", "flops", "bytes", "python")
_FIXED_KEYS = (*_PROBLEM_KEYS, "args", "workspace", "domain", "check", "include", "link", "compiler", "end_to_end")
_HEADER = re.compile(r'(?:/\*|""")[ \t]*mctl[ \t]*\n(.*?)^[ \t]*(?:\*/|""")\s*', re.DOTALL | re.MULTILINE)


def require_source(path: Path, or_else: str) -> None:
    """Raises InputError unless a language takes rewrites from such a file. `or_else` ends its fix."""
    if path.suffix not in rewrite_suffixes():
        *others, last = rewrite_suffixes()
        raise InputError(f"{path} is not a kernel's source", f"give a {', '.join(others)} or {last} file{or_else}")


def suffix_of(rewrite: Rewrite) -> str:
    return language_named(rewrite.language).suffixes[0]


def header_tables(text: str, name: str) -> Tables:
    """The TOML in a comment that begins `/* mctl`, or in Python in a docstring that begins so."""
    try:
        return tomllib.loads(match[1]) if (match := _HEADER.search(text)) else {}
    except (ValueError, RecursionError) as error:
        raise InputError.at(name, "", f"its mctl block is not valid TOML: {error}", "correct the syntax") from None


def own_tables(base: Target, given: Mapping[str, Any], name: str) -> Tables:
    """A copy of the whole target file will do, as long as it leaves the problem as it is."""
    for key in given.keys() - {*OWN_KEYS, "source", "budget"}:
        if key not in _FIXED_KEYS:
            raise InputError.at(name, key, "unknown key", suggest(key, OWN_KEYS))
        if given[key] != base.tables.get(key):
            fix = "remove it; for more arguments use `extra_args`, and for another problem start another task"
            raise InputError.at(name, key, "belongs to the task, and a rewrite cannot change it", fix)
    return {key: given[key] for key in OWN_KEYS if key in given}


def inherit(parent: Mapping[str, Any], champion: Configuration, own: Tables) -> Tables:
    """`parent` holds the champion's tables. Where the space is inherited, the champion's values are its baseline.

    Its hints are not: they were measured on other code, and have to earn their place again.
    """
    kept = {key: parent[key] for key in OWN_KEYS if key in parent}
    if "params" in own:
        kept = {key: value for key, value in kept.items() if key not in _SPACE}
    else:
        names = {*kept.get("params", ()), *own.get("options", kept.get("options", ()))}
        hints = () if "bind" in own else [name for name, how in kept.get("bind", {}).items() if Hint.of(name, how)]
        kept["baseline"] = {name: 0 if name in hints else value for name, value in champion.items() if name in names}
    if isinstance(launch := own.get("launch"), list) and launch and "kernel" in launch[0]:
        kept.pop("kernel", None)
    return kept | own


def read_rewritten(base: Target, source: Path, own: Mapping[str, Any]) -> Target:
    """`source` holds the rewrite's code. It is built as the baseline is, and finds the same headers."""
    extra = own.get("extra_args", [])
    tables: Tables = {key: base.tables[key] for key in _PROBLEM_KEYS if key in base.tables}
    tables |= {key: value for key, value in own.items() if key != "extra_args"}
    tables |= {
        "source": str(source),
        "compile_commands": False,
        "include": [str(each) for each in (base.tree.main.parent, *base.tree.include, *base.tree.system)],
        **base.keys_for_rewrite(source),
    }
    try:
        if base.file.args is not None:
            tables["args"] = [*base.tables["args"], *extra]  # pyright: ignore[reportGeneralTypeIssues]
        _add_what_the_problem_needs(base, tables)
        target = read_target(base.path, base.space.sm_count, tables, is_rewrite=True)
    except InputError as error:
        if error.file != str(base.path):
            raise
        raise InputError.at(source.name, error.key, error.reason, error.fix) from None
    except (TypeError, ValueError, AttributeError):
        fix = "write `extra_args` as a list, and `params`, `derived` and `bind` as tables"
        raise InputError.at(source.name, "", "one of its keys has the wrong type", fix) from None
    if REWRITE_PARAMETER in target.space.values:
        raise InputError.at(source.name, f"params.{REWRITE_PARAMETER}", "this name is taken", "choose another")
    added = [each for _, each in leaves("", (target.file.args or [])[len(base.file.args or ()) :])]
    for argument in added:
        if not argument.values and (argument.role != "scratch" or argument.init):
            fix = 'give it role = "scratch" and no `init`: what it must start with, a launch of yours must write'
            raise InputError.at(source.name, "extra_args", f"`{argument.name}` would be data of its own", fix)
    borrowed = frozenset(each.name for each in added if not each.values)
    return replace(base.adopt(target), cases=base.cases, borrowed=borrowed, scripts={})


def _add_what_the_problem_needs(base: Target, tables: Tables) -> None:
    """The task's arguments may be written in terms of its own parameters. They keep the baseline's values."""
    file = base.file
    used: list[Expression] = [each for each in (file.flops, file.bytes) if each]
    for _, argument in members("", [*(file.args or ()), *file.symbols]):
        bounds = argument.init if isinstance(argument.init, tuple) else ()
        used += (*(argument.shape or ()), *argument.values, *bounds, *(each for _, each in argument.address_terms))
    params, derived, bind = (dict(tables.get(key, {})) for key in ("params", "derived", "bind"))
    for name in sorted(base.space.inputs_of(*used) - {*params, *derived}):
        if name in file.derived:
            derived[name], bind[name] = file.derived[name].text, "launch"
        elif name in file.params:
            params[name], bind[name] = [base.baseline[name]], "launch"
    tables |= {"params": params, "derived": derived, "bind": bind}


def code_of(rewrite: Rewrite) -> str:
    """Without its block of keys, which belong in the target file."""
    return _HEADER.sub("", rewrite.text.replace("\r\n", "\n"), count=1)


def credit_of(rewrite: Rewrite) -> str:
    """A comment for the user's file. Empty unless a model wrote it."""
    credit = f"Written by a language model ({rewrite.name}), and tuned with mctl."
    return f"{language_named(rewrite.language).comment} {credit}" if rewrite.model_written else ""


def placed(base: Target, rewrite: Rewrite, path: Path) -> Target:
    """As if its code were at `path`. Nothing is written there."""
    with tempfile.TemporaryDirectory() as folder:
        aside = Path(folder, f"rewrite{suffix_of(rewrite)}")
        aside.write_text(code_of(rewrite), encoding="utf-8", errors="replace")
        target = read_rewritten(base, aside, rewrite.tables)
    texts = {path if each == target.tree.main else each: text for each, text in target.tree.texts.items()}
    return replace(target, recipe=replace(target.recipe, tree=replace(target.tree, main=path, texts=texts)))
