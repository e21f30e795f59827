"""The one tool table, for the rules, a model and MCP clients alike. No tool answers an approval."""

import asyncio
import json
from collections.abc import Iterator

from pydantic import JsonValue, ValidationError

from ...records.errors import InputError, suggest
from ...records.task import Obstacle
from ...system.error_log import explained
from ..events import Event, TaskChosen, ToolFinished
from . import apply, campaigns, diagnosis, drafts, files, guidance, inspection, rewrites, status, tasks, verdicts
from .base import Arguments, Failure, OneTask, Result, Tool
from .context import Call, ToolContext

_ROWS = (
    status.get_overview,
    campaigns.start_campaign,
    guidance.guidance,
    tasks.plan_task,
    tasks.start_task,
    tasks.start_comparison,
    tasks.start_profile,
    status.get_status,
    status.get_handoff_summary,
    status.get_trials,
    diagnosis.get_diagnosis,
    diagnosis.list_constraints,
    inspection.compile_candidate,
    inspection.get_machine_code,
    inspection.profile_candidate,
    inspection.get_ceilings,
    tasks.pause_task,
    tasks.resume_task,
    tasks.stop_task,
    rewrites.get_rewrite_brief,
    rewrites.submit_rewrite,
    verdicts.get_rewrite,
    verdicts.list_rewrites,
    rewrites.add_note,
    rewrites.finish_rewrites,
    apply.apply_champion,
    files.list_files,
    files.search_files,
    files.read_file,
    diagnosis.read_profile_report,
    drafts.get_target_format,
    drafts.draft_target,
)
TOOLS = {tool.name: tool for tool in _ROWS}


def call_tool(context: ToolContext, name: str, arguments: str, call: Call) -> Result:
    """Blocks. `arguments` is JSON. Whatever goes wrong comes back as a Failure."""
    try:
        if (tool := TOOLS.get(name)) is None:
            raise InputError(f"there is no tool called `{name[:80]}`", suggest(name, TOOLS))
        return tool.run(context, _confined(tool, _parse(tool, arguments), call), call)
    except OSError as error:
        return Failure(error=Obstacle(problem=str(error), fix="check the path, its permissions and the free space"))
    except Exception as error:
        return Failure.of(explained(error))


async def call_tool_in_thread(context: ToolContext, name: str, arguments: str, call: Call) -> Result:
    try:
        return await asyncio.to_thread(call_tool, context, name, arguments, call)
    except asyncio.CancelledError:
        call.cancel.set()
        raise


def events_after(call_id: str, name: str, result: Result, text: str) -> Iterator[Event]:
    yield ToolFinished(call_id, text, failed=isinstance(result, Failure))
    if isinstance(result, status.StatusBrief) and TOOLS[name].effect == "starts":
        yield TaskChosen(result.task_id)
    if isinstance(result, campaigns.CampaignBrief) and TOOLS[name].effect == "starts":
        yield TaskChosen(result.campaign_id)
    if isinstance(result, apply.ApplyResult) and result.check_task_id and not result.recheck:
        yield TaskChosen(result.check_task_id)


def json_object(text: str) -> dict[str, JsonValue] | None:
    try:
        given = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None


def _confined(tool: Tool, arguments: Arguments, call: Call) -> Arguments:
    if call.task_id and isinstance(arguments, OneTask) and not (arguments.task_id and tool.effect == "reads"):
        return arguments.model_copy(update={"task_id": call.task_id})
    return arguments


def _parse(tool: Tool, arguments: str) -> Arguments:
    if (given := json_object(arguments)) is None:
        raise InputError(f"the arguments of {tool.name} are cut off, or not a JSON object", "send them again, whole")
    try:
        # Some models send null for each argument that they do not mean to give.
        return tool.arguments.model_validate_json(json.dumps({k: v for k, v in given.items() if v is not None}))
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, error["loc"]))[:80]
    if error["type"] == "extra_forbidden":
        raise InputError(f"{tool.name} has no argument `{key}`", suggest(key, tool.arguments.model_fields))
    raise InputError(f"{tool.name}: `{key}`: {error['msg']}", "correct that argument")
