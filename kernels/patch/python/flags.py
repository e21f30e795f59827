"""What a program works out from a tile's size before a launch, as `EVEN = n % BLOCK == 0`, when that size changes."""

import ast
import itertools
from collections.abc import Iterator, Mapping

from ....records.base import Configuration, Value
from ...languages.tiles.evaluation import Evaluation
from ...languages.tiles.uses import SPEED_ONLY
from ...languages.tiles.values import Object
from .edits import UnfinishedError
from .launch import Launch, is_repeatable


def flag_guards(launch: Launch, new: Configuration) -> list[str]:
    """The champion may run where each such value would come out the same with its own sizes.

    A value for which the target has a formula is not among them, since it is given anew. Nor is a size of the
    problem, since the probes vary those.
    """
    tiles, kernel = _Tiles(launch, new), launch.kernel
    guards: list[str] = []
    for name, node in launch.given.items() if tiles.literals else ():
        expression = kernel.expressions.get(name)
        is_buffer = name in dict(kernel.wiring.passed) and expression is None
        is_set = expression is not None and bool(launch.moved([expression], new))
        is_a_choice = expression is not None and isinstance(new.get(expression.text), bool)
        is_a_size = expression is not None and expression.text in launch.target.space.shapes[0].sizes
        if (
            name not in SPEED_ONLY
            and not (is_buffer or is_a_size)
            and (is_a_choice or not is_set)
            and tiles.reach(node)
        ):
            given = ast.Constant(new[expression.text]) if expression and is_set else node
            guards.append(tiles.guard(ast.Compare(tiles.put_in(node), [ast.Eq()], [given]), f"its `{name}`"))
    for inner, outer in itertools.pairwise((launch.site.call, *launch.module.around(launch.site.call))):
        if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test and tiles.divide(outer.test):
            is_taken = inner is outer.body or (isinstance(outer, ast.If) and inner in outer.body)
            test = tiles.put_in(outer.test)
            guards.append(tiles.guard(test if is_taken else ast.UnaryOp(ast.Not(), test), "its branch"))
    return guards


class _Tiles:
    """The changed sizes as one launch spells them, and the expressions that read them."""

    def __init__(self, launch: Launch, new: Configuration) -> None:
        self._launch, self._module, kernel = launch, launch.module, launch.kernel
        moved = [
            name for name in kernel.names if name in new and name not in SPEED_ONLY and new[name] != launch.old[name]
        ]
        moved = [name for name in moved if not isinstance(new[name], bool)]
        spellings = ((launch.given.get(name), new[name]) for name in moved)
        self._spelled = {ast.unparse(node): to for node, to in spellings if node and not isinstance(node, ast.Constant)}
        # A program that passes a number also writes that number in its tests.
        self.literals: Mapping[Value, Value] = {launch.old[name]: new[name] for name in moved}
        self._written = {
            launch.old[name] for name in moved if isinstance(launch.given.get(name, ast.Constant(0)), ast.Constant)
        }

    def _new_value(self, node: ast.expr) -> Value | None:
        parent = self._module.parents.get(node)
        is_divisor = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mod) and parent.right is node
        if isinstance(node, ast.Constant):
            return (
                self.literals[node.value]
                if is_divisor and isinstance(node.value, int) and node.value in self._written
                else None
            )
        return self._spelled.get(ast.unparse(node))

    def _inputs(self, node: ast.expr) -> Iterator[ast.expr]:
        """Its parts, and those of all that decides its variables."""
        module, waiting = self._module, [node]
        seen = {*self._spelled, *(tensor for tensor, _ in self._launch.buffers)}
        for each in waiting:  # It grows by what each part reads.
            for part in (one for one in ast.walk(each) if isinstance(one, ast.expr) and not _is_store(one)):
                yield part
                if isinstance(part, ast.Name) and part.id not in seen:
                    seen.add(part.id)
                    stores = [use for use in module.uses(part) if _is_store(use)]
                    for around in (one for use in stores for one in module.around(use)):
                        if isinstance(around, ast.Assign | ast.AugAssign | ast.AnnAssign) and around.value:
                            waiting.append(around.value)
                        elif isinstance(around, ast.If) and not module.assignment(part):
                            waiting.append(around.test)

    def reach(self, node: ast.expr) -> bool:
        """Whether a changed size decides it. The same variable may also be passed for another tile, which stays."""
        is_plain = ast.unparse(node) in self._spelled and self._launch.target.space.values.keys() >= {
            name for name, each in self._launch.given.items() if each is node
        }
        return not is_plain and any(self._new_value(each) is not None for each in self._inputs(node))

    def divide(self, node: ast.expr) -> bool:
        remainders = (
            each for each in self._inputs(node) if isinstance(each, ast.BinOp) and isinstance(each.op, ast.Mod)
        )
        return any(self._new_value(each.right) is not None for each in remainders)

    def put_in(self, node: ast.expr) -> ast.expr:
        """With the champion's sizes, and with the variables that depend on them written out."""
        module = self._module
        if (value := self._new_value(node)) is not None:
            return ast.Constant(value)
        if isinstance(node, ast.Name) and self.reach(node):
            made = module.assignment(node)
            if not (made and made.value and all(map(self._is_steady, ast.walk(made.value)))):
                raise UnfinishedError(
                    f"`{node.id}` is worked out from a size that changes, in a way that cannot be repeated"
                )
            return self.put_in(made.value)
        fields = {key: self._put_in_part(part) for key, part in ast.iter_fields(node)}
        return type(node)(**fields)

    def _put_in_part(self, part: Object) -> Object:
        if isinstance(part, list):
            return list(map(self._put_in_part, part))
        return self.put_in(part) if isinstance(part, ast.expr) else part

    def _is_steady(self, node: ast.AST) -> bool:
        """A variable means at the launch what it meant there, if it gets at most one value."""
        module = self._module
        if not isinstance(node, ast.Name):
            return True
        stores = [each for each in module.uses(node) if _is_store(each)]
        return all(module.span(each) < module.span(node) for each in stores)

    def guard(self, test: ast.expr, what: str) -> str:
        """Raises UnfinishedError if the champion would then not run on a timed shape."""
        launch, space = self._launch, self._launch.target.space
        for shape in space.timed_shapes:
            evaluation = Evaluation(launch.kernel.modules)
            facts = launch.kernel.facts(launch.site, space.scope(launch.old, shape))

            def holds(evaluation: Evaluation = evaluation, facts: Mapping[str, object] = facts) -> bool | None:
                return evaluation.test(evaluation.frame_at(self._module, launch.site.call, [test], facts), test)

            if not is_repeatable(test) or set(evaluation.outcomes(holds) or ()) == {False}:
                fix = "give its formula under [derived], and tune again"
                raise UnfinishedError(
                    f"{what} depends on a size that changes, and was not checked with the new one ({fix})"
                )
        return f"({ast.unparse(test)})" if isinstance(test, ast.BoolOp | ast.IfExp) else ast.unparse(test)


def _is_store(node: ast.expr) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
