"""What mctl itself says in the chat and on leaving. Every figure in it comes from the ledger or from a probe."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from ...control.project.project import Project
from ...control.reports import campaign as campaign_report
from ...control.reports.program import short_name
from ...control.task import markdown as md
from ...control.task.formatting import can_do_text, evidence_text, gpu_rows
from ...records.campaign import Campaign, is_campaign_id
from ...records.diagnosis import category_text
from ...records.handoff import Descendant, Handoff
from ...records.machine import Example, Machine
from ...records.task import LIVE_STATES, Status
from ..panes.lineage import result_text
from ..widgets.rows import Row
from ..widgets.text import BAD, counted

if TYPE_CHECKING:
    from ...agent.tools.sources import KernelEntry

WELCOME = """\
**Mission Control** makes CUDA kernels faster, and reports only gains that it can prove.
Nothing runs until you approve it.
"""
_NAMED_KERNELS = 4


def first_steps(kernels: "Sequence[KernelEntry]", pytorch: Sequence[str], has_model: bool) -> str:
    """The project's kernels, what to type, and how to connect a model, as Markdown."""
    if pytorch:
        named = ", ".join(pytorch[:_NAMED_KERNELS]) + (" and more" if len(pytorch) > _NAMED_KERNELS else "")
        start = f"PyTorch code here: {md.text(named)}. Say *make {md.text(pytorch[0])} faster*, or name your"
    elif kernels:
        by_source = groupby(kernels[:_NAMED_KERNELS], lambda kernel: kernel.source)
        named = "; ".join(
            f"{', '.join(md.code(kernel.name) for kernel in own)} in {source}" for source, own in by_source
        )
        more = f"; and {len(kernels) - _NAMED_KERNELS} more" if len(kernels) > _NAMED_KERNELS else ""
        start = f"Kernels here: {md.text(named)}{more}. Say *make {md.text(kernels[0].name)} faster*, or name your"
    else:
        start = "This folder has no kernel. Name your"
    model = "To connect a model, which can write rewrites, set `OPENAI_API_KEY`, or `OPENAI_BASE_URL` and `/model`."
    return md.document(
        f"{start} program, as in *make ./app 4096 faster*. `/` lists commands.", "" if has_model else model
    )


def offer(machine: Machine, examples: Sequence[Example]) -> str:
    """What can be done on this machine, as Markdown."""
    if machine.device and machine.compiler:
        busy = "".join(f"\n\nInfrastructure: {each.problem}. Fix: {each.fix}." for each in machine.obstacles)
        return f"{machine.device.name} is ready. Try: *tune the rmsnorm example, at most 60 trials and 2 minutes*{busy}"
    problems = " ".join(f"{each.problem}. Fix: {each.fix}." for each in machine.obstacles)
    compile_only = "- Compile-only tuning, with a real compiler: `/tune spills --objective spill_bytes`"
    ways = [compile_only] if machine.compiler else []
    ways += (f"- A replay of recorded GPU times: `/tune {each.name}`" for each in examples if each.kind == "recording")
    still = "\n\nNothing can be timed here. What works:\n\n" + "\n".join(ways) if ways else ""
    return f"**Blocked by infrastructure**, not by your code: {problems}{still}"


def examples_text(examples: Sequence[Example]) -> str:
    lines = (f"- `{each.name}`{' (replayed)' if each.kind == 'recording' else ''}: {each.summary}" for each in examples)
    return "Each name works as a target, as in `/plan gemm`.\n\n" + "\n".join(lines)


def machine_rows(machine: Machine, warnings: Sequence[str]) -> list[Row]:
    return [
        Row("Compiler", f"{machine.compiler} on {counted(machine.cores, 'core')}" if machine.compiler else "none"),
        *(Row(label, text) for label, text in gpu_rows(machine)),
        Row("Can do", can_do_text(machine)),
        *(row for each in machine.obstacles for row in (Row("Problem", each.problem, BAD), Row("Fix", each.fix))),
        *(Row("Warning", each) for each in warnings),
    ]


def started(status: Status) -> str:
    budget = status.budget
    limits = f"at most {counted(budget.trials.limit, 'trial')} and {budget.seconds.limit / 60:g} min"
    kind = evidence_text(status.evidence, status.objective)
    return f"Task {status.task_id}: {status.target}, {limits}; {kind}."


def rewrite(status: Status, found: Descendant) -> str:
    name = f"Rewrite #{found.id} of task {status.task_id}, {found.name}"
    if found.standing in ("waiting", "running"):
        budget = status.budget
        what = f"repairs #{found.repairs}" if found.repairs else f"starts from {found.parent_name}"
        if budget.rewrites:  # A loop's author and budget are those of its card.
            return f"{name}, {what}."
        limits = f"{counted(budget.trials.limit, 'trial')} and {budget.seconds.limit / 60:.3g} min"
        return f"{name}, from {found.by}, {what}. The task's budget is {limits} in all."
    reason = result_text(found).partition("\n")[0].removesuffix(".")
    return f"{name}: {reason} (F10)."


def ended(handoff: Handoff) -> str:
    """A PyTorch task has no patch to offer, so its export is named in that place."""
    has_gain = handoff.pytorch and (handoff.verdict == "improved" or handoff.dispatch)
    export = f"\nTo save it as a module, run: mctl export torch FILE.py {handoff.task_id}" if has_gain else ""
    return _ending(handoff) + export


def _ending(handoff: Handoff) -> str:
    kind = " (measured)" if handoff.speedup else ""  # The other kinds are named in the headline.
    fix = f"\nFix: {handoff.error.fix}" if handoff.error and handoff.state != "denied" and handoff.error.fix else ""
    found = handoff.diagnosis if handoff.evidence == "measured" else None
    is_of_a_trial = found and found.summary and found.summary.trial
    why = f" Diagnosis: {category_text(found.diagnosis)} (F9)." if found and is_of_a_trial else ""
    if handoff.state == "finished" and handoff.budget.rewrites:  # Its last diagnosis is of one rewrite among many.
        return f"Task {handoff.task_id} finished{kind}: {handoff.stop_reason}. {handoff.headline}"
    if handoff.state == "finished" and handoff.rewrites and handoff.rewrites[-1].standing != "promoted":
        # The headline is of an earlier pass, and the diagnosis of this one.
        last = f"Rewrite #{handoff.rewrites[-1].id} changed nothing"
        return f"Task {handoff.task_id} finished{kind}. {last}, and the result stands. {handoff.headline}"
    headline_has_state = handoff.state in ("blocked", "refused", "failed") and handoff.verdict != "improved"
    state = ":" if headline_has_state else f" {handoff.state}{kind}."
    return f"Task {handoff.task_id}{state} {handoff.headline}{why}{fix}"


def campaign_started(campaign: Campaign) -> str:
    request = campaign.request
    limits = f"at most {counted(request.trials, 'trial')} and {request.minutes:g} min" if request.tune else "no tuning"
    return f"Campaign {campaign.id}: {shlex.join(request.command)}, {limits}."


def kernel_news(before: Campaign | None, now: Campaign) -> Iterator[str]:
    """A line for each kernel whose task has just ended."""
    told = [each.task_id for each in (before.kernels if before else ()) if each.state != "tuning"]
    for hot in now.kernels:
        if hot.task_id and hot.state != "tuning" and hot.task_id not in told:
            yield f"{short_name(hot.kernel)}: {campaign_report.result_text(hot)} (task {hot.task_id})."


def campaign_ended(campaign: Campaign, project: Project) -> str:
    """As Markdown."""
    obstacle = campaign.error or campaign.unproven or (campaign.proof and campaign.proof.failure)
    blocks = [f"**Campaign {campaign.id}.** {md.text(campaign.headline)}"]
    if obstacle and obstacle.fix and campaign.state != "denied":
        blocks.append(f"Fix: {md.text(obstacle.fix)}.")
    if campaign.error and campaign.profile and (log := project.campaign_log(campaign.id)).exists():
        blocks.append(f"What it printed is in {md.code(str(log.relative_to(project.folder)))}.")
    if campaign.has_patch:
        blocks.append("Your files have not changed. `/apply` shows this patch, and writes it if you approve.")
        blocks.append(md.fenced(campaign.diff.splitlines(), "diff"))
    elif campaign.kernels and campaign.request.profile_only:
        blocks.append("F12 lists its kernels. To tune them, say *make it faster*.")
    elif campaign.kernels:
        blocks.append("F12 lists its kernels, and `/handoff` has the whole report.")
    return md.document(*blocks)


def _campaign_exit_note(project: Project, campaign_id: str, approved: Collection[str]) -> str | None:
    if not (campaign := project.campaign(campaign_id)).live:
        return None
    name, question = (
        f"Campaign {campaign.id} ({shlex.join(campaign.request.command)})",
        project.campaign_question(campaign.id),
    )
    if campaign.state == "starting" or (question and question.id not in approved):
        return f"{name} had no answer yet, so it is recorded as not approved."
    return f"{name} goes on. `mctl --continue` watches it, and `mctl stop {campaign.id}` stops it."


def exit_notes(project: Project, attended: Collection[str], approved: Collection[str]) -> list[str]:
    """What becomes of the tasks that this app started. `approved` holds answers that a runner may not have read yet."""
    notes = (_campaign_exit_note(project, each, approved) for each in attended if is_campaign_id(each))
    lines = list(filter(None, notes))
    for task_id in attended:
        if is_campaign_id(task_id) or project.task(task_id).state not in LIVE_STATES:
            continue
        status = project.wait_until_started(task_id, timeout_s=3)
        task = f"Task {task_id} ({status.target})"
        if status.approval and status.approval.id not in approved and status.approval.question.is_optional:
            lines.append(f"{task} goes on without the profiler, which was not approved. `mctl --continue` watches it.")
        elif status.approval and status.approval.id not in approved:
            lines.append(f"{task} was waiting for an answer, so it is recorded as not approved.")
        elif status.state == "starting":
            lines.append(f"{task} was starting. Whatever it asks is recorded as not approved.")
        elif status.state == "paused":
            lines.append(f"{task} stays paused: `mctl resume {task_id}` or `mctl stop {task_id}`.")
        elif status.live:
            lines.append(f"{task} goes on. `mctl --continue` watches it, and `mctl stop {task_id}` stops it.")
    return lines
