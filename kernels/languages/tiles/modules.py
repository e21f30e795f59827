"""The user's Python files as syntax trees, and the places where they name a function. Nothing here runs them."""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ....records.errors import InputError
from ....system.text import decode, read_bytes
from .computed_access import MARKS, computed_accesses
from .syntax import FUNCTIONS, Function, Import, bound_names, names_read, parameters_of, statements_of

NEVER_THE_USERS = frozenset({"triton", "tilelang", *sys.stdlib_module_names})
_MARKS_OF_A_PROJECT = (".git", ".mctl", "pyproject.toml", "setup.py")
_IMPORTS = re.compile(r"(?:\bfrom[ \t]+[\w.]+[ \t]+)?\bimport\b[ \t]*(?:\([^)]*|(?:\\\n|.)*)")
_MAX_HOPS = 8  # Of one name through imports, which may form a cycle.


class Module:
    """A Python file with its syntax tree, in which every node knows its parent."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.text, self.digest = path, decode(data), hashlib.sha256(data).hexdigest()
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(self.text)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._lines = self.text.split("\n")
        self._starts = [0, *(match.end() for match in re.finditer("\n", self.text))]
        # Every path through the user's code asks these again.
        self.locals_of, self.changed_by = cache(self._locals_of), cache(self._changed_by)
        self.changes, self.inputs = cache(self._changes), cache(self._inputs)

    @cached_property
    def functions(self) -> dict[str, ast.FunctionDef]:
        """Those at the top of the file."""
        return {each.name: each for each in self.tree.body if isinstance(each, ast.FunctionDef)}

    @cached_property
    def names(self) -> dict[str, list[ast.Name]]:
        found: dict[str, list[ast.Name]] = {}
        for node in self.parents:
            if isinstance(node, ast.Name):
                found.setdefault(node.id, []).append(node)
        return found

    @cached_property
    def rebound(self) -> set[str]:
        """The names that a function may change from inside."""
        return {name for node in self.parents if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}

    @cached_property
    def imports(self) -> dict[Import, Function | ast.Module]:
        """Each with its scope."""
        return {node: self.scope_of(node) for node in self.parents if isinstance(node, Import)}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """From the inside out."""
        while node in self.parents:
            yield (node := self.parents[node])

    def scope_of(self, node: ast.AST) -> Function | ast.Module:
        """Decorators and defaults belong to the scope outside their function."""
        for outer in self.around(node):
            if isinstance(outer, FUNCTIONS) and (node is outer.body or node in statements_of(outer)):
                return outer
            node = outer
        return self.tree

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statements among which it stands."""
        blocks = (each for _, each in ast.iter_fields(self.parents[statement]) if isinstance(each, list))
        return next(each for each in blocks if statement in each)

    def setters(self, name: str) -> list[ast.stmt]:
        """The statements that give a global its value on import: those that bind it, and those that fill it in."""
        changing = [each for each in self.tree.body if name in self.changed_by(each) and not _is_main_guard(each)]
        binding = [each for each in changing if name in bound_names(each)]
        # A method of a function or of a module, such as `kernel.warmup()`, is no part of its value.
        return changing if any(isinstance(each, ast.Assign | ast.AnnAssign) for each in binding) else binding

    def _locals_of(self, scope: Function | ast.Module) -> set[str]:
        own = () if isinstance(scope, ast.Module) else ast.iter_child_nodes(scope.args)
        parameters = {each.arg for each in own if isinstance(each, ast.arg)}
        return parameters.union(*map(bound_names, statements_of(scope)))

    def _changed_by(self, node: ast.AST) -> set[str]:
        """The names that it binds, and those whose objects it may change in place."""
        inner = () if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else ast.iter_child_nodes(node)
        names = bound_names(node).union(*(self.changed_by(each) for each in inner if isinstance(each, ast.stmt)))
        match node:
            case ast.Assign(targets=[ast.Subscript() | ast.Attribute() as whole]) | ast.AugAssign(target=whole):
                names |= {_root(whole)}
            case ast.Expr(value=ast.Call(func=ast.Attribute() as whole)):
                names |= {_root(whole)}
        return names

    def _changes(self, scope: Function | ast.Module) -> dict[str, list[ast.AST]]:
        """For each name, the statements that change it, and the heads of the blocks that hold them."""
        found: dict[str, list[ast.AST]] = {}
        waiting = list(statements_of(scope))
        while waiting:
            parts = [statement := waiting.pop()]
            if isinstance(statement, ast.If | ast.For):
                waiting += (*statement.body, *statement.orelse)
                parts = [statement.test] if isinstance(statement, ast.If) else [statement.iter, statement.target]
            for name in self.changed_by(statement):
                found.setdefault(name, []).extend(parts)
        return found

    def _inputs(self, scope: Function | ast.Module) -> dict[str, set[str]]:
        """For each name, those that its changes read."""
        return {name: {read for each in own for read in names_read(each)} for name, own in self.changes(scope).items()}

    def owner(self, name: str, at: ast.AST) -> Function | ast.Module:
        """The scope whose variable the name means there."""
        scope = self.scope_of(at)
        while scope is not self.tree and name not in self.locals_of(scope):
            scope = self.scope_of(scope)
        return scope

    def uses(self, name: ast.Name) -> list[ast.Name]:
        """Every reading and writing of that variable in this file."""
        owner = self.owner(name.id, name)
        return [each for each in self.names[name.id] if self.owner(name.id, each) is owner]

    def assignment(self, name: ast.expr) -> ast.Assign | ast.AnnAssign | None:
        """The plain assignment that alone gives the variable its value."""
        if not isinstance(name, ast.Name) or name.id in self.rebound:
            return None
        owner = self.owner(name.id, name)
        if not isinstance(owner, ast.Module) and name.id in parameters_of(owner):
            return None
        match [self.parents[each] for each in self.uses(name) if not isinstance(each.ctx, ast.Load)]:
            case [ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(value=ast.expr()) as statement]:
                return statement
        return None

    def span(self, node: ast.expr | ast.stmt | ast.keyword | ast.alias) -> tuple[int, int]:
        """In characters of `text`. The tree counts bytes of UTF-8."""

        def offset(line: int, column: int) -> int:
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)

    def source(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        return self.text[slice(*self.span(node))]


Symbol = tuple[Module, str]
"""A name at the top of a module. With an empty name, the module itself."""


class Modules:
    """The Python files under some folders, each read when it is first needed."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = tuple(dict.fromkeys(folders))
        self._read: dict[Path, Module | None] = {}
        # Every path through the user's code asks these again.
        self.imported = cache(self._imported)
        self.member = cache(self._member)
        self.references = cache(self._references)
        self.computed = cache(self._computed)
        self.is_set_elsewhere = cache(self._is_set_elsewhere)

    def at(self, path: Path) -> Module | None:
        """None for what Python could not import either."""
        if (real := Path(os.path.realpath(path))) not in self._read:
            self._read[real] = None
            with suppress(InputError, SyntaxError, ValueError, RecursionError, MemoryError):
                self._read[real] = Module(path, read_bytes(path))
        return self._read[real]

    @cached_property
    def _texts(self) -> dict[Path, str]:
        texts: dict[Path, str] = {}
        tops = [each for each in self._folders if not any(other in each.parents for other in self._folders)]
        for parent, folders, files in (each for top in tops for each in os.walk(top)):
            if "pyvenv.cfg" in files or "conda-meta" in folders:
                folders.clear()
            folders[:] = sorted(n for n in folders if n[0] != "." and n not in ("site-packages", "node_modules"))
            for path in (Path(parent, name) for name in sorted(files) if name.endswith(".py")):
                with suppress(InputError, OSError):
                    if path.is_file():
                        texts[path] = decode(read_bytes(path))
        return texts

    def importers(self, symbol: Symbol) -> list[Module]:
        """The other files that may have imported it. Their text decides, since parsing a project takes seconds."""
        home, name = symbol
        waiting = {path: text for path, text in self._texts.items() if name in text or "import *" in text}
        words = {path: set(re.findall(r"\w+", " ".join(_IMPORTS.findall(text)))) for path, text in waiting.items()}
        mention = re.compile(rf"\b{re.escape(name)}\b|import \*")
        found, known = [home], set[str]()
        for module in found:  # It grows by those that pass the name on.
            if self.member(module, name) == symbol:
                packages = (each.name for each in module.path.parents if (each / "__init__.py").is_file())
                known |= {module.path.stem, name, *packages}
                paths = [path for path in waiting if not known.isdisjoint(words[path])]
                found += (
                    each
                    for path in paths
                    if mention.search(waiting.pop(path)) and (each := self.at(path)) and each is not home
                )
        return found[1:]

    def _imported(self, importer: Module, dotted: str, level: int = 0) -> Module | None:
        if not level and dotted.partition(".")[0] in NEVER_THE_USERS:
            return None
        above = importer.path.parents
        roots = (*above, *self._folders, *(each / "src" for each in self._folders))
        for root in above[level - 1 : level] if level else dict.fromkeys(roots):
            stem = root.joinpath(*dotted.split("."))
            for path in (stem / "__init__.py", *([stem.parent / f"{stem.name}.py"] if dotted else [])):
                if os.path.isfile(path):  # noqa: PTH113 - a long name raises in pathlib
                    return self.at(path)
        return None

    def resolve(self, module: Module, node: ast.expr) -> Symbol | None:
        """Where the thing that a name or a dotted name means is defined."""
        root, *attributes = ast.unparse(node).split(".")
        if not all(each.isidentifier() for each in (root, *attributes)):
            return None
        owner = module.owner(root, node)
        return self._follow(module, owner, [root, *attributes], _MAX_HOPS)

    def _member(self, module: Module, name: str, scope: Function | ast.Module | None = None) -> Symbol | None:
        return self._follow(module, scope or module.tree, [name], _MAX_HOPS)

    def _follow(self, module: Module, scope: Function | ast.Module, parts: list[str], hops: int) -> Symbol | None:
        if not parts:
            return module, ""
        name, rest = parts[0], parts[1:]
        is_bound = name in module.locals_of(scope)
        for node in (each for each, own in module.imports.items() if hops and own is scope):
            for alias in node.names:
                path = alias.name.split(".")
                if isinstance(node, ast.Import):
                    asked, level = (alias.asname or path[0]) == name, 0
                    whole = [*path, *rest] if alias.asname else parts
                else:
                    asked = (alias.asname or alias.name) == name or (alias.name == "*" and not is_bound)
                    package, level = node.module.split(".") if node.module else [], node.level
                    whole = [*package, name if alias.name == "*" else alias.name, *rest]
                for cut in range(len(whole) + 1) if asked else ():
                    inner = self.imported(module, ".".join(whole[:cut]), level) if cut or level else None
                    if inner and (found := self._follow(inner, inner.tree, whole[cut:], hops - 1)):
                        return found
                if asked and alias.name != "*":
                    is_bound = False
        return (module, name) if is_bound and not rest and scope is module.tree else None

    def _is_set_elsewhere(self, symbol: Symbol) -> bool:
        """Whether another file or a function assigns to it or to an item of it, as in `settings.BLOCK = 64`."""
        home, name = symbol
        assigned = re.compile(rf"(\.{name}|\b{name}\[.*\])\s*[-+*/<>]{{0,2}}=(?!=)")
        paths = (path for path, text in self._texts.items() if name in text and assigned.search(text))
        for module in filter(None, map(self.at, paths)):
            for node in (each for each in module.parents if isinstance(each, ast.Attribute | ast.Subscript)):
                if isinstance(node.ctx, ast.Store) and (module is not home or module.scope_of(node) is not home.tree):
                    while isinstance(node, ast.Subscript):
                        node = node.value
                    if self.resolve(module, node) == symbol:
                        return True
        return any(assigns for _, _, assigns in self.computed(symbol))

    def _computed(self, symbol: Symbol) -> list[tuple[Module, ast.expr, bool]]:
        """The expressions that may reach it without naming it, and whether each may assign to it."""
        home = symbol[0]
        known = {home.path.stem, *(each.name for each in home.path.parents if (each / "__init__.py").is_file())}
        named = re.compile(rf"\b(?:{'|'.join(map(re.escape, known))})\b")
        paths = (path for path in self._computing if named.search(self._texts[path]))
        users = dict.fromkeys(filter(None, (home if MARKS.search(home.text) else None, *map(self.at, paths))))
        return [(user, *each) for user in users for each in computed_accesses(self, user, symbol)]

    @cached_property
    def _computing(self) -> list[Path]:
        return [path for path, text in self._texts.items() if MARKS.search(text)]

    def _references(self, symbol: Symbol) -> list[tuple[Module, ast.expr]]:
        """Every expression that reads it, under whichever name it was imported. Its own file comes first."""
        home, name = symbol
        found: list[tuple[Module, ast.expr]] = []
        for module in dict.fromkeys((home, *self.importers(symbol))):
            aliases = (each for node in module.imports for each in node.names if each.name == name)
            spellings = {name, *(each.asname for each in aliases if each.asname)}
            nodes: list[ast.Name | ast.Attribute] = [node for each in spellings for node in module.names.get(each, ())]
            nodes += (node for node in module.parents if isinstance(node, ast.Attribute) and node.attr == name)
            read = sorted((each for each in nodes if isinstance(each.ctx, ast.Load)), key=module.span)
            found += ((module, each) for each in read if self.resolve(module, each) == symbol)
            found += ((module, each) for each in self._getattr_calls(module, symbol))
        return found

    def _getattr_calls(self, module: Module, symbol: Symbol) -> Iterator[ast.Call]:
        for use in module.names.get("getattr", ()):
            match module.parents[use]:
                case ast.Call(args=[whole, ast.Constant(value=name), *_]) as call if name == symbol[1]:
                    holder = self.resolve(module, whole)
                    if holder and not holder[1] and self.member(holder[0], symbol[1]) == symbol:
                        yield call


def project_folders(target_file: Path, source: Path, include: Sequence[Path]) -> list[Path]:
    """Where the kernel's callers may be: beside the two files, and in the project that holds the source."""
    too_wide = {Path.home(), *Path.home().parents}
    above = [each for each in source.parents if each not in too_wide and len(each.parts) > 2]
    marked = [each for each in above if any(os.path.lexists(each / mark) for mark in _MARKS_OF_A_PROJECT)]
    shared = [each for each in above if each in target_file.parents]
    return [source.parent, *include, target_file.parent, *marked[:1], *shared[:1]]


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
