"""The project's three MCP resources, as Markdown read from the ledger."""

import re

from ...control.project.project import Project
from ...control.reports.campaign import campaign_markdown
from ...control.reports.pages import decisions_markdown, handoff_markdown, validation_markdown
from ...records.errors import InputError, suggest
from ...system.quotes import without_output

CURRENT = "current"
_LATEST_TASKS = 20
_LATEST_DECISIONS = 150


def uri_of(project_id: str, name: str) -> str:
    return f"mission-control://projects/{project_id}/{name}"


def _validation(project: Project) -> str:
    """The evidence that was expected of each task, and what it showed."""
    task_ids = project.task_ids()
    summary = [line for each in task_ids[:_LATEST_TASKS] for line in project.validation(each)]
    return validation_markdown(summary) + _left_out(len(task_ids) - _LATEST_TASKS, "validation")


def _decisions(project: Project) -> str:
    """What was decided, why, and by whom."""
    made = project.decisions()
    return decisions_markdown(made[-_LATEST_DECISIONS:]) + _left_out(len(made) - _LATEST_DECISIONS, "decisions")


def _handoff(project: Project) -> str:
    """The handoff of the latest task or campaign."""
    meant = project.result_meant(None, lambda task: not task.rechecks)
    if campaign := project.campaign_meant(meant):
        return without_output(campaign_markdown(campaign))
    if not project.task_ids():
        return "# Handoff\n\nNo task has run yet.\n"
    task = project.task(meant)
    if handoff := project.handoff(task.id):
        return handoff_markdown(handoff)
    return f"# Handoff\n\nTask {task.id} has not ended ({task.state.replace('_', ' ')}), so it has none yet.\n"


def _left_out(count: int, command: str) -> str:
    return f"\n{count} older ones are left out; `mctl {command}` prints all.\n" if count > 0 else ""


RESOURCES = {"validation-summary": _validation, "decision-ledger": _decisions, "handoff": _handoff}
"""A reader's docstring is the description that a client sees."""


def read_resource(project: Project, uri: str) -> str:
    if not (match := re.fullmatch(uri_of("([^/]+)", "([^/]+)"), uri)):
        raise InputError(f"there is no resource {uri}", f"use {uri_of(CURRENT, 'handoff')}")
    project_id, name = match.groups()
    if project_id != CURRENT and project_id != project.id:
        raise InputError(f"this server has no project `{project_id}`", f"use `{CURRENT}` or `{project.id}`")
    if name not in RESOURCES:
        raise InputError(f"there is no resource `{name}`", suggest(name, RESOURCES))
    return RESOURCES[name](project)
