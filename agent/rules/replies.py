"""What the rules say, as Markdown. A result is shown on the page that the commands have for it, if there is one."""

from pathlib import Path
from typing import Any

from ...control.project.project import Project
from ...control.reports import diagnosis, pages
from ...control.reports.campaign import campaign_markdown
from ...control.reports.guidance import guidance_markdown
from ...control.task import markdown as md
from ...control.task.formatting import with_fix
from ...records.base import describe
from ...records.diagnosis import Profile
from ...records.plan import TaskRequest
from ..tools.base import Failure
from ..tools.campaigns import CampaignBrief
from ..tools.inspection import Awaiting

HELP = """\
No model is in use, so built-in rules read what you type. Ask in your own words, for things like these:

- **Tune:** `make ./app 4096 faster`, `tune rmsnorm, 60 trials`, `minimise spills in gemm` (needs no GPU)
- **Think first:** `what is worth trying on gemm?`, `what would tuning gemm do?`, `compare gemm with BM=64`
- **Look:** `profile gemm`, `why is it slow?`, `read run.ncu-rep`, `show the SASS`, `where is TILE defined?`
- **Follow:** `how is it going?`, `pause`, `resume`, `stop`, `top 5 trials`, `what was the result?`
- **Change code:** `apply it`, `undo that`, `show the brief`, `submit faster.cu`

For open questions, or to have a rewrite written, set `OPENAI_API_KEY`, or set `OPENAI_BASE_URL` and name a model \
with `/model`."""
FIXED = {
    "help": HELP,
    "nothing": "I did nothing. Say `help` for what I can do.",
    "negated": "I read a negation in that, so I did nothing.",
    "unclear": f"I did not understand that, and did nothing.\n\n{HELP}",
    "proceed": "Typing never answers an approval. Press Ctrl+G in the app, or run `mctl approve`.",
}
FIRST_LOOK = "For the profiler's view, say `profile` and a kernel, a program, or a report of Nsight Compute."
_LANGUAGES = {".cu": "cuda", ".cuh": "cuda", ".py": "python", ".toml": "toml"}


def result(project: Project, tool: str, arguments: object, found: Any) -> str:  # noqa: ANN401
    """The words for a tool's result. Each tool has its own kind."""
    waiting = " Nothing runs until you approve it." if getattr(found, "approval", None) else ""
    title = md.text(f"Task `{found.task_id}`, {found.candidate}:") if hasattr(found, "candidate") else ""
    match tool:
        case _ if isinstance(found, Failure):
            return f"That did not work: {md.text(with_fix(found.error))}"
        case _ if isinstance(found, Awaiting):
            classes = ",".join(found.approval.classes)
            return f"That needs your approval: {md.text(found.approval.title)}. Ask again with `--approve {classes}`."
        case "start_campaign" if not found.error:
            return f"Started campaign `{found.campaign_id}` on {md.code(found.command)}.{waiting}"
        case _ if isinstance(found, CampaignBrief):
            return campaign_markdown(project.campaign(found.campaign_id))
        case "start_task" | "start_comparison" | "start_profile" | "resume_task":
            if (found.error or found.state == "blocked") and (ended := project.handoff(found.task_id)):
                return md.document(md.text(f"Task `{found.task_id}`: {ended.headline}"), md.bullets(ended.next_steps))
            verb, plan = "Resumed" if tool == "resume_task" else "Started", project.task(found.task_id).plan
            return md.document(f"{verb} task `{found.task_id}` on {md.code(plan.target)}.{waiting}", pages.terms(plan))
        case "plan_task":
            page = pages.plan_markdown(project.plan(TaskRequest.model_validate(arguments)))
            return f"Nothing has run. To start this plan, say `go ahead`.\n\n{page}"
        case "get_status" | "pause_task" | "stop_task":
            rows = (f"{name}: {text}" for name, text in pages.status_rows(project.status(found.task_id)))
            return md.bullets([*rows, *(f"Rewrite {each}" for each in found.rewrites)])
        case "get_handoff_summary":
            page = pages.handoff_markdown(ended) if (ended := project.handoff(found.task_id)) else ""
            return md.document("Your files hold this champion." if found.applied else "", page)
        case "get_diagnosis":
            page = diagnosis.diagnosis_markdown(project.diagnosis(found.task_id).first_look())
            plan = found.task_id and project.task(found.task_id).plan
            more = FIRST_LOOK if plan and plan.has_kernel and found.basis != "counters" else ""
            return md.document(plan and f"Task `{found.task_id}`, {md.code(plan.target)}:", page.strip(), more)
        case "get_trials":
            rows = ((x.id, describe(x.params), x.detail if x.score is None else x.score_text) for x in found.trials)
            counted = f"{len(found.trials)} of {found.matching} such trials of task `{found.task_id}`, unconfirmed."
            return md.document(counted, md.table(("Trial", "Configuration", "Result"), rows))
        case "list_constraints":
            listed = {each.id for each in found.constraints}
            page = diagnosis.constraints_markdown([each for each in project.constraints() if each.id in listed])
            rest = f"The newest {len(listed)} of {found.matching}. Only you can retire one: `/constraints retire ID`."
            return f"{page}\n{rest}" if listed else page
        case "read_profile_report":
            page = diagnosis.profile_markdown([Profile(**dict(each)) for each in found.profiles])
            return md.document(f"The longest {len(found.profiles)} of {found.matching} kernels:", page)
        case "list_files" | "search_files":
            lines = found.files if tool == "list_files" else found.matches
            return md.fenced([*lines, *([] if found.complete else ["…"])]) if lines else "I found none."
        case "read_file":
            rest = f"That is the first {found.next_line - 1} of {found.total_lines} lines." if found.next_line else ""
            return md.document(md.fenced([found.text], _LANGUAGES.get(Path(found.path).suffix, "")), rest)
        case "get_ceilings":
            return md.document(f"The ceilings of {md.text(found.card)}:", diagnosis.ceilings_table(found.ceilings))
        case "compile_candidate":
            used = ", ".join(map(" ".join, diagnosis.figure_rows(dict(found.resources or {}))))
            outcome = md.text(f"it compiles, with {used}." if used else found.detail)
            return md.document(f"{title} {outcome}", md.fenced([found.log]) if found.log.strip() else "")
        case "get_machine_code":
            rest = "The listing goes on. Ask for a part, as in `SASS of lines 12-30`." if found.next_line else ""
            return md.document(f"{title} {found.instructions} instructions.", md.fenced([found.listing]), rest)
        case "profile_candidate" if found.counters:
            return md.document(title, md.table(("Counter", "Value"), diagnosis.figure_rows(found.counters)))
        case "profile_candidate":
            return md.document(title, diagnosis.profile_markdown([Profile(**dict(found.profile), lines=found.lines)]))
        case "get_overview":
            facts = [f"GPU: {found.gpu or 'none, so only compile-only tuning and replays can run'}"]
            facts += [f"Compiler: {found.compiler or 'none'}", *(f"Problem: {with_fix(x)}" for x in found.obstacles)]
            facts += [f"Targets and kernels here: {md.codes([*found.target_files, *found.kernels], 20) or 'none'}"]
            facts += (f"Task `{x.task_id}`, {x.target}: {x.headline or x.state}" for x in found.latest_tasks[:5])
            examples = (f"`{name}`: {summary}" for name, summary in (found.examples | found.recordings).items())
            return md.document(md.bullets(facts), "Bundled examples and recordings:", md.bullets(examples))
    return guidance_markdown(found) if tool == "guidance" else found.markdown
