"""Where Python code reaches a file's globals by a name that it computes, as `getattr(kernels, name)` does."""

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .modules import Module, Modules, Symbol

MARKS = re.compile(r"\b(?:[gs]etattr|globals|vars|eval|exec|import_module|__import__)\(|\b__dict__\b|\bsys\.modules\b")


def computed_accesses(modules: "Modules", user: "Module", symbol: "Symbol") -> Iterator[tuple[ast.expr, bool]]:
    """The expressions of `user` that may mean the symbol without naming it, and whether each may assign to it."""
    home, name = symbol

    def holds_it(node: ast.expr) -> bool:
        made = user.assignment(node)
        if _is_any_module(made.value if made and made.value else node):
            return True
        holder = modules.resolve(user, node)
        return bool(holder and not holder[1] and modules.member(holder[0], name) == symbol)

    def may_be_it(key: ast.expr) -> bool:
        return not isinstance(key, ast.Constant) or key.value == name

    def through(table: ast.expr) -> Iterator[tuple[ast.expr, bool]]:
        match user.parents[table]:
            case ast.Subscript(slice=key, ctx=how):
                yield from [(table, not isinstance(how, ast.Load))] if may_be_it(key) else []
            case ast.Compare():
                pass
            case parent:
                yield table, isinstance(parent, ast.Attribute) and parent.attr in ("update", "setdefault")

    is_global = modules.member(user, name) == symbol
    for node in user.parents:
        match node:
            case ast.Call(func=ast.Name(id="getattr" | "setattr" as function), args=[whole, key, *_]):
                is_named = function == "getattr" and isinstance(key, ast.Constant) and modules.resolve(user, whole)
                if not is_named and may_be_it(key) and holds_it(whole):
                    yield node, function == "setattr"
            case ast.Call(func=ast.Name(id="globals"), args=[]) if is_global:
                yield from through(node)
            case ast.Call(func=ast.Name(id="vars"), args=[whole]) | ast.Attribute(attr="__dict__", value=whole):
                yield from through(node) if holds_it(whole) else ()
            case ast.Call(func=ast.Name(id="eval" | "exec"), args=[_]) if is_global and user is home:
                yield node, False
            case ast.Attribute(value=whole, attr=attribute, ctx=how) if attribute == name:
                if not modules.resolve(user, whole) and holds_it(whole):
                    yield node, not isinstance(how, ast.Load)


def _is_any_module(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=function):
            return ast.unparse(function).endswith(("import_module", "__import__"))
        case ast.Subscript(value=table):
            return ast.unparse(table) == "sys.modules"
    return False
