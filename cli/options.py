"""Arguments and options that several commands share."""

import getpass
import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..records.approval import APPROVAL_CLASSES, ApprovalClass
from ..records.campaign import DEFAULT_DATA_MIB
from ..records.errors import InputError, suggest
from ..records.objectives import Objective
from ..records.placement import Placement
from ..records.plan import StrategyName

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A target file (.toml, or T1 .json), an example's name, or a recording (.csv, or another tuner's .json).",
    ),
]
TaskId = Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task's id. Default: the latest task.")]
Folder = Annotated[Path | None, typer.Option("--project", help="The folder that holds .mctl/. Default: this one.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; progress goes to standard error.")]
Continue = Annotated[bool, typer.Option("--continue", "-c", help="Bring back this project's last chat.")]
Trials = Annotated[int | None, typer.Option(help="The most trials, the baseline included.")]
Minutes = Annotated[float | None, typer.Option(help="The most wall time, the confirmation included.")]
ObjectiveOption = Annotated[Objective, typer.Option("--objective", help="What to lower. Only time needs a GPU.")]
Arch = Annotated[str | None, typer.Option(help="Such as sm_90. Default: the GPU's, or sm_90 without one.")]
Seed = Annotated[int, typer.Option(min=0, help="For the search and the input data.")]
Strategy = Annotated[StrategyName, typer.Option(help="auto: exhaustive if the budget covers the space, else model.")]
L2 = Annotated[
    Literal["cold", "warm"], typer.Option("--l2", help="Flush the L2 cache before each timed launch, or not.")
]
Front = Annotated[Objective | None, typer.Option(help="Also show the trade-off against this second objective.")]
LowerPrecision = Annotated[
    bool,
    typer.Option("--lower-precision", help="Let a winner have more error than the baseline, or a rewrite fast math."),
]
Controls = Annotated[
    bool | None,
    typer.Option(help="Then search compiler controls on the champion. Default: if the target has [controls]."),
]
Build = Annotated[
    str | None,
    typer.Option(metavar="LINE", help="With a command: the shell's line that builds it, such as 'make app'."),
]
DataMib = Annotated[
    int | None, typer.Option(help=f"With a command: the most data to keep, in MiB. Default: {DEFAULT_DATA_MIB}.")
]
Gpus = Annotated[
    str | None, typer.Option(metavar="all|N,...", help="Time on these of this machine's GPUs. Default: the first.")
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="auto|HOST:PORT", help="Compile and time on this Ray cluster, sending it the sources."),
]
_ADDRESS = re.compile(r"auto|([\w.-]+|\[[0-9a-f:.]+\]):(?P<port>[0-9]{1,5})", re.ASCII)


def placement(gpus: str | None, ray: str | None) -> Placement | None:
    if ray is not None and gpus is not None:
        fix = "drop --gpus: a cluster's cards are those that its nodes were started with"
        raise InputError("--gpus chooses among this machine's cards, and --ray runs on a cluster's", fix)
    if ray is not None:
        if not (found := _ADDRESS.fullmatch(ray)) or not 0 < int(found["port"] or 1) < 2**16:
            fix = "write `auto`, or the HOST:PORT that `ray start --head` printed"
            raise InputError(f"--ray: cannot use `{ray}`", fix)
        return Placement(ray=ray)
    if gpus is None or gpus == "all":
        return Placement(gpus="all") if gpus else None
    words = [word.strip() for word in gpus.split(",")]
    if not all(re.fullmatch("[0-9]{1,4}", word) for word in words):
        raise InputError(f"--gpus: cannot read `{gpus}`", "write `all`, or the cards' numbers, such as 0,2")
    return Placement(gpus=tuple(dict.fromkeys(map(int, words))))


def approved_classes(given: list[str] | None) -> frozenset[ApprovalClass]:
    words = [word.strip() for text in given or () for word in text.split(",")]
    known = (*APPROVAL_CLASSES, "all")
    for word in words:
        if word not in known:
            raise InputError(f"--approve: `{word}` is not a class of command", suggest(word, known))
    return frozenset(kind for kind in APPROVAL_CLASSES if kind in words or "all" in words)


def _checked(given: list[str] | None) -> list[str] | None:
    approved_classes(given)  # A misspelt class must not come to light after a task has been made.
    return given


_APPROVE = "Approve these classes of command without asking."
Approve = Annotated[list[str] | None, typer.Option(metavar="CLASS,...|all", help=_APPROVE, callback=_checked)]


def refuse_given(context: typer.Context, names: Collection[str], why: str) -> None:
    """Raises InputError if the user gave one of these options."""
    for option in context.command.params:
        if option.name in names and context.params[option.name] not in (option.default, (), [], None):
            shown = option.opts[0] if option.opts[0].startswith("-") else option.metavar or option.name
            raise InputError(f"{shown.strip('[]')} {why}", "leave it out")


def person(place: str = "at the command line") -> str:
    """Who acts, for the decision ledger."""
    try:
        return f"{getpass.getuser()} {place}"
    except (OSError, KeyError):
        return f"the user {place}"
