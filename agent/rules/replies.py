"""What the rules say, as Markdown. Every figure in it comes from the ledger or a plan."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...control.project.blanks import Blank
from ...control.project.project import Project
from ...control.reports.campaign import campaign_markdown
from ...control.reports.guidance import guidance_markdown
from ...control.reports.pages import handoff_markdown
from ...control.task import markdown as md
from ...control.task.formatting import BOUND, EVIDENCE, counts_text, evidence_text, goal_text, score_text
from ...records.base import Configuration, describe
from ...records.diagnosis import category_text
from ...records.errors import MctlError
from ...records.machine import Example
from ...records.objectives import OBJECTIVES
from ...records.plan import CONTROLS, Plan, TaskRequest
from ...records.task import LIVE_STATES, Obstacle
from ..tools.base import Result
from ..tools.campaigns import CampaignBrief
from ..tools.diagnosis import ConstraintList, DiagnosisBrief, ReportBrief
from ..tools.status import Overview, StatusBrief
from .classify import classifier
from .subjects import Subject

HELP = """\
No model is in use, so built-in rules read what you type. Ask in your own words, for things like these:

- **Tune:** `make ./app 4096 faster`, `tune rmsnorm, 60 trials`, `minimise spills in gemm` (needs no GPU)
- **Think first:** `what is worth trying on gemm?`, `what would tuning gemm do?`, `compare gemm with BM=64`
- **Look:** `profile gemm`, `why is it slow?`, `read run.ncu-rep`, `show the SASS`, `where is TILE defined?`
- **Follow:** `how is it going?`, `pause`, `resume`, `stop`, `top 5 trials`, `what was the result?`
- **Change code:** `apply it`, `undo that`, `show the brief`, `submit faster.cu`

For open questions, or to have a rewrite written, set `OPENAI_API_KEY`, or set `OPENAI_BASE_URL` and name a model \
with `/model`."""

WHICH_FILE = {
    "submit": "Which one file holds the rewrite? The rules write no code: `/brief` tells an author what they need.",
    "draft": "Which source shall I draft a target for?",
    "read": "Which file?",
    "report": "Which report? Name a `.ncu-rep` or a `.csv` of Nsight Compute in this project.",
}

NO_PROFILE_HERE = (
    "A profile needs a GPU, and this machine has none. For a report that Nsight Compute made elsewhere, "
    "say `profile REPORT.csv`."
)

_LANGUAGES = {".cu": "cuda", ".cuh": "cuda", ".py": "python", ".toml": "toml"}
_CHECKS = {
    "static": "launch limits",
    "compile": "registers and spills",
    "proof": "outputs",
    "check": "outputs",
    "unseen": "other sizes and data",
    "precision": "precision",
    "time": "timings",
    "effect": "that the controls change the code",
    "confirm": "a paired confirmation",
    "sanitizer": "compute-sanitizer",
    "end_to_end": "your own benchmark",
}


def code(value: str) -> str:
    return f"`{' '.join(md.printable(value).replace('`', chr(39)).split())}`"


def codes(texts: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(code, texts[:most])) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def obstacle_text(obstacle: Obstacle | MctlError) -> str:
    return md.text(f"{obstacle.problem}. Fix: {obstacle.fix}" if obstacle.fix else obstacle.problem)


def duration(minutes: float) -> str:
    amount, unit = (minutes * 60, "second") if minutes < 1 else (minutes, "minute")
    return f"{amount:.4g} {unit}{'' if amount == 1 else 's'}"


def named(target: str) -> str:
    return f'"{target}"' if " " in target else target


def outline(plan: Plan) -> str:
    expected = {x.key: x for each in plan.passes for x in each.expected_evidence if x.status != "not_run"}.values()
    short = _CHECKS if plan.has_kernel else {}
    words = dict.fromkeys(short.get(each.key, each.description) for each in expected)
    kind = ("to be " if plan.evidence == "measured" else "") + evidence_text(plan.evidence, plan.objective)
    aim = f"a {goal_text(plan.objective, plan.metric)}" if plan.metric else OBJECTIVES[plan.objective].label
    valid = f"{'about ' if plan.valid_is_estimate else ''}{plan.valid:,} valid configurations"
    approaches = [each.approach for each in plan.passes]
    goal = "to be profiled" if plan.is_profile else f"for {md.text(aim)}; {valid}"
    passes = "; ".join(f"{each.approach} up to trial {each.trials}" for each in plan.passes)
    trials = plan.budget.trials
    lines = [
        f"- **Target:** {code(plan.target)}, {goal}",
        f"- **Budget:** at most {trials} trial{'' if trials == 1 else 's'} and {duration(plan.budget.minutes)}",
        *([f"- **Passes:** {passes}"] if len(approaches) > 1 or CONTROLS in approaches else []),
        f"- **Checks** ({kind}): {md.text(', '.join(words))}",
        *(f"- **Warning:** {md.text(each)}" for each in plan.warnings),
    ]
    return "\n".join(lines)


def started(plan: Plan, status: StatusBrief, examples: Sequence[Example], verb: str) -> str:
    if status.state == "blocked":
        return blocked(status.obstacles, plan, examples)
    if status.error:
        return f"Task {code(status.task_id)} could not run: {obstacle_text(status.error)}"
    waiting = " Nothing runs until you approve its commands." if status.approval else ""
    return f"{verb} task {code(status.task_id)}.{waiting}\n\n{outline(plan)}"


def blocked(obstacles: Sequence[Obstacle], plan: Plan, examples: Sequence[Example]) -> str:
    lines = [f"**Blocked by infrastructure**, not by the kernel: {'; '.join(map(obstacle_text, obstacles))}.", ""]
    offers = []
    if plan.is_profile:
        offers += ["- `profile REPORT.csv`: reads a report that Nsight Compute made elsewhere"]
    if plan.evidence == "measured" and plan.has_kernel:
        offer = code(f"minimise registers in {named(plan.target)}")
        offers += [f"- {offer} or `minimise spills in the spills example`: real compile-only tuning, with no times"]
    offers += (
        f"- {code(f'replay {each.name}')}: {EVIDENCE['replayed']}" for each in examples if each.kind == "recording"
    )
    return "\n".join([*lines, *(["What needs no GPU:", "", *offers] if offers else [])]).rstrip()


def _numbered(question: str, choices: Sequence[str], then: str) -> str:
    return md.document(question, "\n".join(f"{number}. {each}" for number, each in enumerate(choices, 1)), then)


def nearest(actions: Sequence[str]) -> str:
    offers = [classifier().offers[each] for each in actions]
    if len(offers) == 1:
        return f"That reads as a question, so I did nothing. To {offers[0]}, say `go ahead`."
    return _numbered("I am not sure what you mean. Shall I:", offers, "Answer with a number, or ask in other words.")


def which(subjects: Sequence[Subject]) -> str:
    choices = [code(x.label) + (f" in {md.text(x.name)}" if x.label != x.name else "") for x in subjects]
    return _numbered("Which one?", choices, "Answer with a number, a name, or the command that runs your program.")


def which_values(kernel: str, blanks: Sequence[Blank], file: str) -> str:
    example = ", ".join(f"{each.name}={each.example}" for each in blanks)
    return md.document(
        f"What do you run {code(kernel)} with? Its source does not say.",
        md.bullets(f"`{each.name}`: {each.meaning}" for each in blanks),
        f"Answer as in {code(example)}, and I will write {code(file)}. Or name the command that runs it.",
    )


def wrote_target(name: str, values: Configuration) -> str:
    return f"Wrote {code(name)}{f', with {md.text(describe(values))}' if values else ''}."


def proposal(project: Project, request: TaskRequest, last_task: str | None) -> str:
    plan = project.plan(request)
    parts = ["A plan; nothing has run.", outline(plan)]
    if last_task and (last := project.handoff(last_task)):
        parts.append(f"Last time (task {code(last_task)}): {md.text(last.headline)}")
    if plan.evidence == "measured" and plan.has_kernel and (machine := project.machine()).device is None:
        return md.document(*parts, blocked(machine.obstacles, plan, project.examples()))
    return md.document(*parts, "To start it, say `go ahead`.")


def result(project: Project, tool: str, answer: Result) -> str:
    """The words for a tool's result."""
    found: Any = answer  # Each tool has its own kind.
    match tool:
        case "start_campaign":
            return campaign_started(found)
        case "start_task" | "start_comparison" | "start_profile" | "resume_task":
            verb = "Resumed" if tool == "resume_task" else "Started"
            return started(project.task(found.task_id).plan, found, project.examples(), verb)
        case "get_handoff_summary" if isinstance(found, CampaignBrief):
            return campaign_markdown(project.campaign(found.campaign_id))
        case "get_handoff_summary":
            handoff = project.handoff(found.task_id)
            page = handoff_markdown(handoff) if handoff else md.text(found.headline)
            return md.document("Your files hold this champion." if found.applied else "", page)
        case "get_trials":
            rows = ((x.id, describe(x.params), x.detail if x.score is None else x.score_text) for x in found.trials)
            counted = f"{len(found.trials)} of {found.matching} such trials of task {code(found.task_id)}, unconfirmed."
            return md.document(counted, md.table(("Trial", "Configuration", "Result"), rows))
        case "list_files" | "search_files":
            lines = found.files if tool == "list_files" else found.matches
            return md.fenced([*lines, *([] if found.complete else ["…"])]) if lines else "I found none."
        case "read_file":
            rest = f"That is the first {found.next_line - 1} of {found.total_lines} lines." if found.next_line else ""
            return md.document(md.fenced([found.text], _LANGUAGES.get(Path(found.path).suffix, "")), rest)
        case "get_target_format":
            return found.markdown
    pages: dict[str, Callable[[Any], str]] = {
        "guidance": guidance_markdown,
        "get_overview": catalogue,
        "list_constraints": constraints,
        "read_profile_report": report,
    }
    return pages.get(tool, status_text)(found)


def campaign_offer(command: str, profile: bool) -> str:
    then = "" if profile else " It would tune the hottest, and prove the patch on that command."
    return f"Nothing has run. A campaign would run {code(command)} and time its kernels.{then} Say `go ahead`."


def campaign_started(campaign: CampaignBrief) -> str:
    """The app itself says why one has ended."""
    if campaign.error:
        return f"Campaign {code(campaign.campaign_id)} could not start."
    waiting = " Nothing runs until you approve it." if campaign.approval else ""
    return f"Started campaign {code(campaign.campaign_id)} on {code(campaign.command)}.{waiting}"


def _campaign_status(campaign: CampaignBrief) -> str:
    state = f"**{campaign.state.replace('_', ' ')}**. {md.text(campaign.headline or campaign.activity)}"
    kernels = (f"- {each.share:.1%} {code(each.kernel)}: {md.text(each.result)}" for each in campaign.kernels)
    return "\n".join([f"Campaign {code(campaign.campaign_id)}, {code(campaign.command)}: {state}\n", *kernels])


def status_text(status: StatusBrief | CampaignBrief) -> str:
    if isinstance(status, CampaignBrief):
        return _campaign_status(status)
    trials, seconds = status.budget.trials, status.budget.seconds
    lines = [
        f"Task {code(status.task_id)}, {code(status.target)}: **{status.state.replace('_', ' ')}**"
        + (status.stop_reason and f" ({md.text(status.stop_reason)})")
        + ".\n",
        f"- {trials.used} of {trials.limit} trials ({counts_text(status.counts)}), "
        f"{seconds.used:.0f} of {seconds.limit:g} s",
    ]
    if status.baseline and status.best_unconfirmed:
        scores = f"Baseline {status.baseline.score_text}; best seen {status.best_unconfirmed.score_text}, unconfirmed"
        lines.append(f"- {scores} ({evidence_text(status.evidence, status.objective)})")
    lines += (f"- Rewrite {md.text(each)}" for each in status.rewrites)
    if status.bound != "unknown":
        obstacles = "".join(f": {obstacle_text(obstacle)}" for obstacle in status.obstacles)
        lines.append(f"- {BOUND[status.bound].capitalize()}{obstacles}")
    return "\n".join(lines)


def diagnosis(project: Project, found: DiagnosisBrief, target: str | None) -> tuple[str, str | None]:
    """With the target whose profile it offers, if any. `target` is one that was asked about, and has had no task."""
    if target is None and found.task_id:
        task = project.task(found.task_id)
        page = f"Task {code(task.id)}, {code(task.plan.target)}: {_finding(found)}"
        if found.diagnosis == "no candidate yet":
            page = (
                f"Task {code(task.id)} has no diagnosis ({md.text(task.stop_reason or 'a pass gets one as it ends')})."
            )
        if found.basis == "counters" or task.state in LIVE_STATES or not task.plan.has_kernel:
            return page, None
        target = task.plan.target
    elif target is None:
        return "No task has run, so nothing is known. For a first look, say `profile` and a target or a report.", None
    else:
        page = f"No task has run on {code(target)}, so nothing is known."
    if project.machine().device is None:
        return md.document(page, NO_PROFILE_HERE), None
    return md.document(page, "To check, time and profile its baseline, say `go ahead`."), target


def _finding(found: DiagnosisBrief) -> str:
    """Short enough to be read at a glance. The app's own view has the figures."""
    basis = found.basis or ("a recording's times" if found.kind_of_evidence == "replayed" else "the trials' results")
    basis = "compiler figures" if found.kind_of_evidence == "compile_only" else basis
    step = "Freeze" if found.freeze_recommendation else "Move on"
    lines = [
        f"**{category_text(found.diagnosis)}**. {md.text(found.root_cause)}\n",
        f"- **Next:** {md.text(found.recommendation)}",
        *([f"- **{step}:** {md.text(found.why)}."] if found.why else []),
        f"- This is based on {basis}{'' if basis == 'counters' else ' alone'}. F9 shows the evidence.",
    ]
    return "\n".join(lines)


def report(found: ReportBrief) -> str:
    lines = [
        f"- {code(each.kernel.partition('(')[0])}, {score_text(each.time_ms, 'time')}: **{each.bottleneck}**. "
        + md.text(f"{each.root_cause} {each.advice}")
        for each in found.profiles
    ]
    if found.matching > len(lines):
        lines.append(f"\nOf {found.matching} kernels, those take the most time.")
    return "\n".join([*lines, "", f"{code(f'/profile --from {named(found.path)}')} shows the evidence."])


def constraints(found: ConstraintList) -> str:
    if not found.constraints:
        return "No constraint is in force. Each diagnosis adds what it learned."
    lines = (
        f"- {code(each.id)} **{each.type}**, {code(each.target)}: {md.text(each.rule)} ({md.text(each.evidence)})"
        for each in found.constraints
    )
    older = found.matching - len(found.constraints)
    rest = f"{older} older ones are left out. " if older else ""
    return "\n".join([*lines, "", f"{rest}Only you can retire one: `/constraints retire ID`."])


def catalogue(overview: Overview) -> str:
    gpu = f"GPU: {md.text(overview.gpu)}." if overview.gpu else "Only compile-only tuning and replays can run here."
    gpu += f" Compiler: {md.text(overview.compiler or 'none')}."
    obstacles = "".join(f" Problem: {obstacle_text(each)}." for each in overview.obstacles)
    lines = [f"- {code(name)}: {md.text(summary)}" for name, summary in overview.examples.items()]
    lines += (f"- {code(name)} (a recording): {md.text(summary)}" for name, summary in overview.recordings.items())
    own = f"Target files in this project: {codes(overview.target_files, 20)}." if overview.target_files else ""
    kernels = f"Kernels in its sources: {codes(overview.kernels, 20)}." if overview.kernels else ""
    tasks = md.bullets(f"Task `{x.task_id}`, {x.target}: {x.headline or x.state}" for x in overview.latest_tasks[:5])
    return md.document(gpu + obstacles, own, kernels, tasks, "Bundled examples:", "\n".join(lines))
