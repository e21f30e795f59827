"""The tool that starts a campaign, and a campaign as the status, handoff and stop tools report it."""

import shlex
from typing import Annotated

from pydantic import Field

from ...control.project.typed_command import split_command
from ...control.reports.campaign import listed_kernels, result_text
from ...control.reports.program import findings, short_name
from ...control.reports.proof import proof_lines
from ...records.base import Record
from ...records.campaign import Campaign, CampaignRequest, CampaignState, HotKernel
from ...records.task import Obstacle
from .base import Arguments, Result, tool
from .context import Call, OpenQuestion, ToolContext


class Program(Arguments):
    """These arguments describe a campaign."""

    command: Annotated[str, Field(min_length=1, description="Such as `./app 4096`. No shell runs it.")]
    build: Annotated[str | None, Field(description="A shell line that builds it. Default: inferred.")] = None
    kernels: Annotated[list[str], Field(description="Default: the hottest.")] = []
    minutes: Annotated[float | None, Field(gt=0, description="The most for all kernels together.")] = None
    trials: Annotated[int | None, Field(gt=0, lt=2**63)] = None
    profile_only: Annotated[bool | None, Field(description="Only list the hot kernels.")] = None


class _KernelLine(Record):
    share: float
    kernel: str
    source: str | None
    result: str
    task_id: str | None
    obstacle: Obstacle | None


class CampaignBrief(Result):
    """This is a campaign's status, and once it has ended its handoff. It holds no data and no diff."""

    campaign_id: str
    command: str
    state: CampaignState
    activity: str
    headline: str
    program: str
    kernels: list[_KernelLine]
    proof: list[str]
    error: Obstacle | None
    approval: OpenQuestion | None
    next: str


@tool("starts")
def start_campaign(context: ToolContext, arguments: Program, call: Call) -> CampaignBrief:
    """Make a whole program faster, with no target file: find its hot kernels, tune them, and prove the patch on the
    command. Returns at once; nothing runs until the user approves. Give its id to the status, handoff, stop and apply
    tools as `task_id`."""
    project = context.project
    given = arguments.model_dump(exclude={"profile_only"}, exclude_none=True)
    own = {"command": split_command(arguments.command), "folder": str(project.folder), "build": arguments.build or None}
    request = CampaignRequest.model_validate(given | own)
    request = request.as_profile() if arguments.profile_only else request
    campaign_id = context.allowance.start_campaign(request, call.by, context.attended)
    return campaign_brief(context, project.wait_until_asked(campaign_id))


def campaign_brief(context: ToolContext, campaign: Campaign) -> CampaignBrief:
    if approval := context.project.campaign_question(campaign.id):
        context.reported_questions.add(approval.id)
        step = context.step_for_question("campaign")
    elif (campaign := context.project.wait_until_asked(campaign.id)).live:
        step = "The campaign goes on by itself. Only its headline, once it has ended, may claim a gain."
    elif campaign.is_applied:
        step = "The campaign has ended, and its patch has been applied. Relay its headline."
    elif campaign.has_patch:
        step = "The campaign has ended. Relay its headline. Its patch is written only by the apply tool: offer that."
    else:
        step = "The campaign has ended. Relay its headline. Each kernel's task has a handoff and a diagnosis."
    return CampaignBrief(
        campaign_id=campaign.id,
        command=shlex.join(campaign.request.command),
        state=campaign.state,
        activity=campaign.activity,
        headline=campaign.headline,
        program=" ".join(findings(campaign.profile)) if campaign.profile else "",
        kernels=[_line(each) for each in listed_kernels(campaign)],
        proof=list(proof_lines(campaign.proof)) if campaign.proof else [],
        error=campaign.error or campaign.unproven,
        approval=context.question(approval),
        next=step,
    )


def _line(hot: HotKernel) -> _KernelLine:
    return _KernelLine(
        share=round(hot.kernel.share, 3),
        kernel=short_name(hot.kernel),
        source=next(iter(hot.kernel.sources), hot.kernel.library),
        result=result_text(hot),
        task_id=hot.task_id,
        obstacle=None if hot.kernel.library else hot.obstacle,
    )
