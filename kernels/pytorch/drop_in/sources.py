"""A whole Python file as one function of the drop-in.

The function declares the file's top-level names `global`, and the drop-in runs it with a module of its own. So no name
is changed, no two files confuse their names, and Triton still finds real source in a real file.
"""

import ast
import hashlib
import io
import re
import symtable
import textwrap
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....records.errors import InputError
from ..messages import Code

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Edit = tuple[ast.expr | ast.stmt, str]
_INDENT = "    "


@dataclass(frozen=True)
class Source:
    """A source is a file's text with its syntax tree."""

    path: Path
    text: str
    tree: ast.Module

    @classmethod
    def of(cls, code: Code) -> "Source":
        text = re.sub(r"\r\n?", "\n", code.text.removeprefix("\ufeff"))
        try:
            compile(text, code.path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            fix = "Correct it, or run mctl in a Python as new as the one that the file is for."
            raise InputError.at(code.path, "", f"this is not valid Python: {error}", fix) from error
        return cls(Path(code.path), text, ast.parse(text))

    @property
    def postpones_annotations(self) -> bool:
        futures = (node for node in self.tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
        return any(alias.name == "annotations" for node in futures for alias in node.names)


def as_function(source: Source, name: str, original: Path | None, annotations_postponed: bool) -> str:
    """`original` is the file whose imports get the drop-in's own copy, which the function knows as `_original`."""
    edits = list(_edits(source, original))
    if original is not None:
        edits += _own_op_names(source)
    if source.postpones_annotations and not annotations_postponed:
        edits += _quoted_annotations(source.tree)
    text = _edited(source.text, edits).strip("\n")
    if not ast.parse(text).body:
        text += "\npass"
    symbols = symtable.symtable(text, str(source.path), "exec").get_symbols()
    names = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    lines = textwrap.wrap(" ".join(f"{name}," for name in names), 108, break_long_words=False)
    declared = "".join(f"{_INDENT}global {line.removesuffix(',')}\n" for line in lines)
    return f"def {name}():\n{declared}\n{_indented(text)}\n"


def neighbours(source: Source, original: Path) -> list[Path]:
    """These are the files and packages beside the source that it imports, other than the original."""
    found: dict[Path, None] = {}
    for node in (node for top in source.tree.body if not _is_left_out(source, top) for node in ast.walk(top)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [node.module] if node.module else [alias.name for alias in node.names]
        else:
            continue
        folder = source.path.parent.joinpath(*[".."] * (getattr(node, "level", 0) - 1))
        for first in (module.split(".")[0] for module in modules if not _names(module, original)):
            if (folder / f"{first}.py").is_file():
                found[folder / f"{first}.py"] = None
            elif (folder / first / "__init__.py").is_file():
                found[folder / first] = None
    return list(found)


def _edits(source: Source, original: Path | None) -> Iterator[_Edit]:
    """These change what a function may not hold, or would give another meaning."""
    for top in source.tree.body:
        if _is_left_out(source, top):
            yield top, ""
            continue
        for node in _in_module_scope(top):
            if isinstance(node, ast.Global):
                yield node, "pass"
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                yield node, _without_annotation(source, node)
        for node in ast.walk(top):
            if isinstance(node, ast.Import | ast.ImportFrom) and (text := _import(node, original)):
                yield node, text
            elif isinstance(node, _Function) and node.decorator_list:
                yield from _outdented_strings(source, node)


def _is_left_out(source: Source, node: ast.stmt) -> bool:
    match node:
        case ast.ImportFrom(module="__future__"):
            return True
        case ast.Expr(ast.Constant(str(text))):
            return node is source.tree.body[0] and text.split()[:1] == ["mctl"]
        case ast.If(test, orelse=[]):
            return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")
    return False


def _in_module_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _Function | ast.ClassDef):
        for child in ast.iter_child_nodes(node):
            yield from _in_module_scope(child)


def _without_annotation(source: Source, node: ast.AnnAssign) -> str:
    if node.value is None:
        return "pass"
    value = ast.get_source_segment(source.text, node.value)
    in_brackets = node.value.end_lineno != node.end_lineno or node.value.lineno != node.lineno
    return f"{ast.unparse(node.target)} = {f'({value})' if in_brackets or _needs_brackets(value) else value}"


def _needs_brackets(value: str | None) -> bool:
    try:
        ast.parse(f"_ = {value}")
    except SyntaxError:
        return True
    return False


def _import(node: ast.Import | ast.ImportFrom, original: Path | None) -> str | None:
    """This is the statement in its new form, or None if it can stay."""
    statements, others = [], []
    for alias in node.names:
        bound = alias.asname or alias.name
        if isinstance(node, ast.ImportFrom) and _names(node.module or "", original):
            starred = 'exec(f"from {_original.__name__} import *", globals())'
            statements.append(starred if bound == "*" else f"{bound} = _original.{alias.name}")
        elif bound == "*":
            statements.append(f"exec({ast.unparse(node)!r}, globals())")
        elif "." not in bound and _names(f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip("."), original):
            statements.append(f"{bound} = _original")
        else:
            others.append(alias)
    if statements and others:
        rest = ast.Import(others) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, others, node.level)
        statements.append(ast.unparse(rest))
    return "; ".join(statements) or None


def _names(module: str, file: Path | None) -> bool:
    parts = tuple(module.split("."))
    return file is not None and file.with_suffix("").parts[-len(parts) :] == parts


def _outdented_strings(source: Source, function: _Function) -> Iterator[_Edit]:
    """Triton and TileLang parse a kernel after taking off its common indent, which such a string would prevent."""
    docstring = function.body[0].value if isinstance(function.body[0], ast.Expr) else None
    for node in ast.walk(function):
        for child in () if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node):
            if isinstance(child, ast.Constant) and child is not docstring and child.lineno != child.end_lineno:
                later = (ast.get_source_segment(source.text, child) or "").split("\n")[1:]
                if any(line.strip() and not line.startswith(" " * (function.col_offset + 4)) for line in later):
                    yield child, repr(child.value)


def _own_op_names(source: Source) -> Iterator[_Edit]:
    """A custom op replaces an earlier one of its name, so each winner's ops get names of their own."""
    suffix = "_" + hashlib.sha256(source.text.encode()).hexdigest()[:8]
    defined = set()
    for node in ast.walk(source.tree):
        match node:
            case ast.Call(function, [ast.Constant(str(name)), *_]) if "::" in name:
                if ast.unparse(function).rpartition(".")[2] in ("custom_op", "triton_op"):
                    defined.add(name)
    for node in ast.walk(source.tree):
        match node:
            case ast.Constant(str(name)) if name in defined:
                yield node, repr(name + suffix)
            case ast.Attribute(ast.Attribute(_, namespace), name) if f"{namespace}::{name}" in defined:
                yield node, ast.unparse(node) + suffix


def _quoted_annotations(tree: ast.Module) -> Iterator[_Edit]:
    """These do for one file what `from __future__ import annotations` would do for all."""
    for node in ast.walk(tree):
        found = (
            [node.annotation] if isinstance(node, ast.arg) else [node.returns] if isinstance(node, _Function) else []
        )
        if isinstance(node, ast.ClassDef):
            found = [field.annotation for field in node.body if isinstance(field, ast.AnnAssign)]
        yield from ((annotation, repr(ast.unparse(annotation))) for annotation in found if annotation)


def _edited(text: str, edits: list[_Edit]) -> str:
    """An edit inside another is left out."""
    data = text.encode()
    starts = [0, *(match.end() for match in re.finditer(b"\n", data))]
    places = [
        (
            starts[node.lineno - 1] + node.col_offset,
            starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0),
            new,
        )
        for node, new in edits
    ]
    pieces, done = [], 0
    for start, end, new in sorted(places, key=lambda place: (place[0], -place[1])):
        if start >= done:
            shares_line = not new and data[end:].lstrip(b" \t").startswith(b";")
            pieces += [data[done:start].decode(), "pass" if shares_line else new]
            done = end
    return "".join([*pieces, data[done:].decode()])


def _indented(text: str) -> str:
    """The later lines of a string stay as they are, unless it is a docstring."""
    statements = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Expr))
    docstrings = {node.lineno for node in statements if isinstance(node.value, ast.Constant)}
    kept: set[int] = set()
    opened: list[int] = []
    for token in tokenize.generate_tokens(io.StringIO(text + "\n").readline):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):  # From Python 3.12, an f-string is several tokens.
            opened.append(token.start[0])
        elif kind.endswith("STRING_END"):
            kept.update(range(opened.pop() + 1, token.end[0] + 1))
        elif kind == "STRING" and token.start[0] not in docstrings:
            kept.update(range(token.start[0] + 1, token.end[0] + 1))
    lines = enumerate(text.split("\n"), 1)
    return "\n".join(line if number in kept or not line else _INDENT + line for number, line in lines)
