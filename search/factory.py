"""Building a strategy for a space of any kind, or only drawing from it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, overload

import numpy as np

from .arguments import check_count, is_number
from .grid import LIST_LIMIT, Grid, Point, Space
from .model import ModelStrategy
from .params import Params
from .shapes import ShapesStrategy
from .space import AnySpace, OpaqueSpace, ParamSpace, has_controls
from .strategy import GridStrategy, Strategy

if TYPE_CHECKING:
    from .controls.strategy import ControlsStrategy

STRATEGY_NAMES = ("auto", "exhaustive", "random", "model")
WithControls = OpaqueSpace | Sequence[ParamSpace | OpaqueSpace]


class _Options(TypedDict, total=False):
    trials: int | None
    seed: int
    hints: Iterable[Any]
    shapes: Sequence[float]


@overload
def make_strategy(space: ParamSpace, name: str = ..., **options: Unpack[_Options]) -> Strategy[Params]: ...
@overload
def make_strategy(  # pyright: ignore[reportOverlappingOverload] - a list that holds no controls belongs here
    space: Sequence[ParamSpace], name: str = ..., **options: Unpack[_Options]
) -> Strategy[list[Params]]: ...
@overload
def make_strategy(space: WithControls, name: str = ..., **options: Unpack[_Options]) -> "ControlsStrategy": ...
def make_strategy(
    space: AnySpace,
    name: str = "auto",
    *,
    trials: int | None = None,
    seed: int = 0,
    hints: Iterable[Any] = (),
    shapes: Sequence[float] = (),
) -> Strategy[Any]:
    """An ask-and-tell strategy over `space`.

    `auto` is `exhaustive` when `trials` covers the space, and `model` otherwise. Keeping to `trials` is left to the
    caller. `hints` are proposed first, in order; those outside the space are skipped. Over compiler controls the
    strategy owns a process, and has a `close`.

    `shapes` holds the weights of several problems. A score is then a tuple with a time above 0 for each, and the
    model seeks each one's best.
    """
    if shapes and (has_controls(space) or not all(is_number(each) and 0 < each < math.inf for each in shapes)):
        raise ValueError("shapes is a list of weights above 0, for a space without compiler controls")
    if has_controls(space):
        from .controls.strategy import ControlsStrategy

        return ControlsStrategy(space, name, seed=seed, hints=hints)
    if name not in STRATEGY_NAMES:
        raise ValueError(f"unknown strategy {name!r}; choose from {', '.join(STRATEGY_NAMES)}")
    if trials is not None:
        check_count("trials", trials, least=0)
    check_count("seed", seed, least=0)
    if isinstance(hints, Mapping):
        raise TypeError("hints is a list of configurations; put a single one in a list")
    grid = Grid(cast(Space, space))
    order_rng, model_rng = np.random.default_rng(seed).spawn(2)
    order = grid.shuffled(order_rng)
    if name == "auto":
        covered, order = _covers(trials, grid, order)
        name = "exhaustive" if covered else "model"
    if name == "exhaustive" and not grid.listable:
        raise ValueError(
            f"exhaustive search needs a space of at most {LIST_LIMIT:,} combinations and no continuous Range; "
            "use the model or random strategy"
        )
    if name == "model" and shapes:
        return ShapesStrategy(grid, order, hints, model_rng, shapes)
    if name == "model":
        return ModelStrategy(grid, order, hints, model_rng)
    return GridStrategy(name, grid, order, hints)


def _covers(trials: int | None, grid: Grid, order: Iterator[Point]) -> tuple[bool, Iterator[Point]]:
    """Whether the budget covers the space, and `order` as it was. Counts no further than the answer needs."""
    if trials is None or not grid.listable:
        return False, order
    if grid.combinations <= trials or not grid.restricted:
        return grid.combinations <= trials, order
    head = list(islice(order, trials + 1))
    return len(head) <= trials, chain(head, order)


@overload
def sample(space: ParamSpace, n: int = ..., *, seed: int = ...) -> list[Params]: ...
@overload
def sample(space: Sequence[ParamSpace], n: int = ..., *, seed: int = ...) -> list[list[Params]]: ...
@overload
def sample(space: WithControls, n: int = ..., *, seed: int = ...) -> list[Any]: ...
def sample(space: AnySpace, n: int = 1, *, seed: int = 0) -> list[Any]:
    """`n` valid configurations, drawn independently, so one may come twice."""
    check_count("n", n, least=0)
    check_count("seed", seed, least=0)
    if has_controls(space):
        from .controls.strategy import ControlsStrategy

        with ControlsStrategy(space, "random", seed=seed) as strategy:
            return strategy.sample(int(n))
    grid = Grid(cast(Space, space))
    points = list(islice(grid.drawn(np.random.default_rng(seed), distinct=False), n))
    if len(points) < n:
        raise ValueError("the space's where() predicates allow no configuration, or too few to find by chance")
    return [grid.decode(point) for point in points]
