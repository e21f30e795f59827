"""What the rules say, as Markdown. Every figure in it comes from the ledger or a plan."""

from collections.abc import Sequence

from ...control.task import markdown as md
from ...control.task.formatting import BOUND, EVIDENCE, counts_text, evidence_text, goal_text, score_text
from ...records.diagnosis import category_text
from ...records.errors import MctlError
from ...records.machine import Example
from ...records.objectives import OBJECTIVES
from ...records.task import CONTROLS, Obstacle, Plan
from ..tools.campaigns import CampaignBrief
from ..tools.diagnosis import ConstraintList, DiagnosisBrief, ReportBrief
from ..tools.status import Overview, StatusBrief
from ..tools.tasks import Tuning

HELP = """\
No model is in use, so fixed rules read what you type. They understand requests like these:

- `make ./app 4096 faster`, `speed up python train.py, 2 minutes`, `profile ./app`
- `tune the rmsnorm example, at most 60 trials and 2 minutes`
- `minimise spills in kernels/foo.toml for sm_80, 30 seconds` (needs no GPU)
- `compare gemm with BM=64`
- `profile gemm`, or `profile` and a report of Nsight Compute (a report needs no GPU)
- `why is it slow?`, `constraints`, `try compiler controls`
- `draft a target for src/scale.cu`
- `brief`, `submit faster.cu as tiled`, `rewrites`, `apply the champion`
- `replay the recording` (needs no GPU)
- `what would tuning gemm do?` (a plan; runs nothing)
- `status`, `handoff`, `pause`, `resume`, `stop`, `examples`

For open questions, or to have a rewrite written, set `OPENAI_API_KEY`, or set `OPENAI_BASE_URL` and name a model \
with `/model`."""

NO_PROFILE_HERE = (
    "A profile needs a GPU, and this machine has none. For a report that Nsight Compute made elsewhere, "
    "say `profile REPORT.csv`."
)

_OWED = {
    "static": "a launch that fits",
    "compile": "registers and spills from the compiler",
    "proof": "a check that can fail",
    "check": "correct output on every shape",
    "time": "a time for each candidate",
    "effect": "proof that the controls changed the cubin",
    "confirm": "a paired confirmation",
    "sanitizer": "a clean compute-sanitizer run",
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


def sentence(tuning: Tuning) -> str:
    """The request that starts just this task."""
    objective = OBJECTIVES[tuning.objective]
    verb = f"minimise {objective.short_name or objective.label} in" if objective.count else "tune"
    extras = [tuning.arch, tuning.trials and f"{tuning.trials} trials", tuning.minutes and duration(tuning.minutes)]
    extras += [tuning.seed and f"seed {tuning.seed}", tuning.l2 == "warm" and "warm L2"]
    extras += [{True: "with compiler controls", False: "no controls", None: ""}[tuning.controls]]
    return code(", ".join([f"{verb} {named(tuning.target)}", *(str(each) for each in extras if each)]))


def outline(plan: Plan) -> str:
    owed = {x.key: x for each in plan.passes for x in each.expected_evidence if x.status != "not_run"}.values()
    short = _OWED if plan.has_kernel else {}
    words = [short.get(each.key, each.description) for each in owed]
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
    waiting = "\n\nNothing runs until you approve its commands." if status.approval else ""
    return f"{verb} task {code(status.task_id)}.\n\n{outline(plan)}{waiting}"


def blocked(obstacles: Sequence[Obstacle], plan: Plan, examples: Sequence[Example]) -> str:
    lines = [f"**Blocked by infrastructure**, not by the kernel: {'; '.join(map(obstacle_text, obstacles))}.", ""]
    offers = []
    if plan.is_profile:
        offers += ["- `profile REPORT.csv`: reads a report that Nsight Compute made elsewhere"]
    if plan.evidence == "measured" and plan.has_kernel:
        offer = sentence(Tuning(target=plan.target, objective="registers"))
        offers += [f"- {offer} or `minimise spills in the spills example`: real compile-only tuning, with no times"]
    offers += (
        f"- {code(f'replay {each.name}')}: {EVIDENCE['replayed']}" for each in examples if each.kind == "recording"
    )
    return "\n".join([*lines, *(["What needs no GPU:", "", *offers] if offers else [])]).rstrip()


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


def diagnosis(found: DiagnosisBrief) -> str:
    """Short enough to be read at a glance. The app's own view has the figures."""
    basis = found.basis or ("a recording's times" if found.kind_of_evidence == "replayed" else "the trials' results")
    basis = "compiler figures" if found.kind_of_evidence == "compile_only" else basis
    step = "Freeze" if found.freeze_recommendation else "Move on"
    lines = [
        f"**{category_text(found.diagnosis)}**. {md.text(found.root_cause)}\n",
        f"- **Next:** {md.text(found.recommendation)}",
        *([f"- **{step}:** {md.text(found.why)}."] if found.why else []),
        f"- This rests on {basis}{'' if basis == 'counters' else ' alone'}. F9 shows the evidence.",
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
    obstacles = "".join(f" In the way, as infrastructure: {obstacle_text(each)}." for each in overview.obstacles)
    lines = [f"- {code(name)}: {md.text(summary)}" for name, summary in overview.examples.items()]
    lines += (f"- {code(name)} (a recording): {md.text(summary)}" for name, summary in overview.recordings.items())
    own = f"Target files in this project: {codes(overview.target_files, 20)}." if overview.target_files else ""
    return "\n\n".join(filter(None, ["Bundled examples:", "\n".join(lines), own, gpu + obstacles]))
