"""The tool that proposes what to try on a kernel, and runs nothing."""

from typing import Annotated

from pydantic import Field

from ...records.guidance import Guidance
from .base import Arguments, Data, tool
from .context import Call, ToolContext


class _Query(Arguments):
    path: Annotated[
        str | None,
        Field(description="A .cu file, a target file or an example. Default: the project's latest or first."),
    ] = None
    kernel: Annotated[str | None, Field(description="Which one, if there are several.")] = None
    report: Annotated[str | None, Field(description="A Nsight Compute report of it.")] = None
    trials: Annotated[int | None, Field(gt=0, lt=2**63, description="The most that it may propose.")] = None
    minutes: Annotated[float | None, Field(gt=0, description="Likewise.")] = None


class GuidanceBrief(Guidance, Data):
    """This is guidance as a tool returns it. `guidance_markdown` shows it to a person."""


@tool("reads")
def guidance(context: ToolContext, arguments: _Query, _call: Call) -> GuidanceBrief:
    """Propose bounded compiler autotuning guidance for a CUDA path: the parameters, values and flags worth trying and
    why, the budget, and the evidence expected after each pass. Reads the source and earlier tasks; runs nothing."""
    from ...control.guidance.guide import guide

    path = arguments.path and context.target(arguments.path)
    report = context.workspace.resolve(arguments.report) if arguments.report else None
    found = guide(context.project, path or None, arguments.kernel or None, report, arguments.trials, arguments.minutes)
    return GuidanceBrief.model_validate(dict(found))
