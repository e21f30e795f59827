"""Edits to the user's Python, by the places of its syntax tree. Every other character stays."""

import ast
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....records.base import Value
from ...languages.tiles.modules import Module
from ..changes import Patch, may_write, text_change

Range = tuple[int, int]
_CLOSERS = re.compile(r"(?:(?:\s|#[^\n]*)*\))*")


class UnfinishedError(Exception):
    """An edit cannot be made safely. Its argument says why."""


@dataclass
class PythonEdits:
    """A patch to Python files while it is being worked out."""

    folder: Path
    to_do: list[str] = field(default_factory=list)
    _edits: dict[Module, dict[Range, str]] = field(default_factory=dict)
    _imports: dict[Module, dict[str, None]] = field(default_factory=dict)

    def place(self, module: Module, node: ast.expr | ast.stmt) -> str:
        return f"{os.path.relpath(module.path, self.folder)}:{node.lineno}"

    def replace(self, module: Module, changes: Mapping[Range, str]) -> None:
        if changes and not may_write(self.folder, module.path):
            raise UnfinishedError("that file is not the project's own")
        self._edits.setdefault(module, {}).update(changes)

    def library(self, module: Module, dotted: str, usual: str = "") -> str:
        """The name by which the file knows a library. It is imported if need be."""
        plain = (alias for node in module.tree.body if isinstance(node, ast.Import) for alias in node.names)
        if found := next((each for each in plain if each.name == dotted), None):
            return found.asname or dotted
        name = usual or dotted
        if name in module.locals_of(module.tree) and dotted not in module.text:
            raise UnfinishedError(f"`{name}` does not mean {dotted} in that file")
        self.add_import(module, ast.Import([ast.alias(dotted, usual or None)]))
        return name

    def add_import(self, module: Module, statement: ast.Import | ast.ImportFrom) -> None:
        """`statement` imports one name."""
        own = (each for each in module.tree.body if isinstance(each, type(statement)))
        alike = (each for each in own if getattr(each, "module", None) == getattr(statement, "module", None))
        if not any(ast.dump(alias) == ast.dump(statement.names[0]) for each in alike for alias in each.names):
            self._imports.setdefault(module, {})[ast.unparse(statement)] = None

    def literal(self, module: Module, value: Value) -> str:
        if isinstance(value, str) and re.fullmatch(r"tl\.\w+", value):
            return self.library(module, "triton.language", "tl") + value.removeprefix("tl")
        return f'"{value}"' if isinstance(value, str) and value != "None" and '"' not in value else str(value)

    def text(self, module: Module) -> str:
        changes = dict(self._edits.get(module, {}))
        if lines := self._imports.get(module):
            at = _after_imports(module)
            changes[at, at] = "".join(f"{line}\n" for line in lines) + changes.get((at, at), "")
        return spliced(module.text, changes)

    def sources(self) -> Patch:
        """Without the target file."""
        changes = (
            text_change(module.path, module.text, self.text(module)) for module, own in self._edits.items() if own
        )
        return Patch(self.folder, tuple(filter(None, changes)), tuple(self.to_do))

    def patch(self, target_file: Path, before: str, after: str) -> Patch:
        changes = (*self.sources().changes, text_change(target_file, before, after))
        return Patch(self.folder, tuple(filter(None, changes)), tuple(self.to_do))


def spliced(text: str, changes: Mapping[Range, str], within: Range | None = None) -> str:
    at, end = within or (0, len(text))
    parts: list[str] = []
    for (start, stop), new in sorted(changes.items()):
        if start < at:
            raise UnfinishedError("one launch stands inside another")
        parts += (text[at:start], new)
        at = stop
    return "".join((*parts, text[at:end]))


def appended(module: Module, whole: ast.Call | ast.List | ast.Tuple, items: Iterable[str]) -> dict[Range, str]:
    """Adds arguments to a call or items to a list. Where each has a line of its own, so have the new ones."""
    parts = [*whole.args, *whole.keywords] if isinstance(whole, ast.Call) else whole.elts
    closing = module.span(whole)[1] - 1
    if not (items := list(items)) or not parts:
        return {(closing, closing): ", ".join(items)} if items else {}
    last = max(parts, key=module.span)
    closers = _CLOSERS.match(module.text, module.span(last)[1], closing)
    at = closers.end() if closers else closing
    lead = lead_of(module, last)
    gap = f"\n{lead}" if lead.isspace() else " "
    if (comma := re.compile(r",[ \t]*#[^\n]*").match(module.text, at)) and lead.isspace():
        return {(comma.end(), comma.end()): "".join(f"{gap}{each}," for each in items)}
    return {(at, at): "".join(f",{gap}{each}" for each in items)}


def guarded(module: Module, calls: Sequence[ast.Call], new: str, guards: Sequence[str]) -> dict[Range, str]:
    """Runs `new` where the guards hold, and the old calls elsewhere. Several calls must be adjacent statements."""
    first, last = (module.parents[each] for each in (calls[0], calls[-1]))
    test = " and ".join(guards)
    if (
        isinstance(first, ast.Expr | ast.Assign | ast.Return)
        and isinstance(last, ast.stmt)
        and _stands_alone(module, first)
    ):
        (start, _), (_, end), lead = module.span(first), module.span(last), lead_of(module, first)
        step = "\t" if "\t" in lead else "    "
        head = module.text[start : module.span(calls[0])[0]]
        own = head + new + module.text[module.span(calls[0])[1] : module.span(first)[1]]
        old = module.text[start:end]
        if len(lead + test) > 100 and len(guards) > 1:
            test = f"(\n{lead}{step}" + f"\n{lead}{step}and ".join(guards) + f"\n{lead})"
        own, old = (re.sub(r"\n(?=.)", f"\n{step}", each) for each in (own, old))
        return {(start, end): f"if {test}:\n{lead}{step}{own}\n{lead}else:\n{lead}{step}{old}"}
    if len(calls) > 1:
        raise UnfinishedError("the launches share a line with other code")
    return {module.span(calls[0]): f"({new} if {test} else {module.source(calls[0])})"}


class Alternative(NamedTuple):
    """An alternative is a call that runs in the place of the user's where all of its guards hold."""

    guards: list[str]
    call: str


def chained(
    module: Module, call: ast.Call, alternatives: Sequence[Alternative], flag: str, shared: Sequence[str], remark: str
) -> dict[Range, str]:
    """Runs the first alternative whose guards hold, or else the old call. `flag` holds what they all need."""
    statement = module.parents[call]
    if not (isinstance(statement, ast.Expr | ast.Assign | ast.Return) and _stands_alone(module, statement)):
        tried = (f"{each.call} if {' and '.join([*each.guards, *shared])} else " for each in alternatives)
        return {module.span(call): f"({''.join(tried)}{module.source(call)})"}
    lead, whole = lead_of(module, statement), module.span(statement)
    step = "\t" if "\t" in lead else "    "

    def body(new: str) -> str:
        return step + re.sub(r"\n(?=.)", f"\n{step}", spliced(module.text, {module.span(call): new}, whole))

    lines = [f"# {remark}", f"{flag} = (", step + shared[0], *(f"{step}and {each}" for each in shared[1:]), ")"]
    for at, each in enumerate(alternatives):
        lines += (f"{'elif' if at else 'if'} {' and '.join([flag, *each.guards])}:", body(each.call))
    return {whole: f"\n{lead}".join([*lines, "else:", body(module.source(call))])}


def lead_of(module: Module, node: ast.expr | ast.stmt | ast.keyword) -> str:
    """What stands before it on its line."""
    start = module.span(node)[0]
    return module.text[module.text.rfind("\n", 0, start) + 1 : start]


def line_end(module: Module, node: ast.stmt | ast.expr) -> int:
    """Past the newline that ends its last line."""
    return module.text.find("\n", module.span(node)[1]) + 1 or len(module.text)


def removed(module: Module, statement: ast.stmt) -> dict[Range, str]:
    """Nothing, where the statement shares its line or is alone in its block."""
    if len(module.block_of(statement)) == 1 or not _stands_alone(module, statement):
        return {}
    return {(module.span(statement)[0] - len(lead_of(module, statement)), line_end(module, statement)): ""}


def _stands_alone(module: Module, statement: ast.stmt) -> bool:
    rest = module.text[module.span(statement)[1] : line_end(module, statement)].strip()
    return not lead_of(module, statement).strip() and rest[:1] in ("", "#")


def _after_imports(module: Module) -> int:
    """Where the file's first imports end."""
    at = 0
    for statement in module.tree.body:
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not (isinstance(statement, ast.Import | ast.ImportFrom) or (is_docstring and not at)):
            first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
            return at or sum(len(line) + 1 for line in module.text.split("\n")[: first - 1])
        at = line_end(module, statement)
    return at
