"""Putting an approval to the person behind an MCP client, by elicitation.

A client may show only the first three lines of a form, and may cut the rest with no mark. So those lines hold all
that a yes risks. A question that they cannot hold gets no form, and is answered with `mctl approve` or in the app.
"""

import shlex
from pathlib import Path

from mcp import types

from ...control.task.markdown import printable
from ...records.approval import STANDING_CLASSES, Answer, Question

MAX_LINE = 160  # Characters, of each of the first three.
_MAX_NOTE = 500
_ONLY_KERNELS = "Risk: none of the project's host code runs, and none of its files is written"


def can_elicit(capabilities: types.ClientCapabilities | None) -> bool:
    elicitation = capabilities and capabilities.elicitation
    # A client that names no mode means forms.
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def form_for(question: Question, project: Path) -> types.ElicitRequestFormParams | None:
    """None for a question with a diff or new code, and for one whose essentials do not fit three lines."""
    if any(action.diff or action.kind == "write" for action in question.actions):
        return None
    essentials = _essentials(question, project)
    if any(len(line) > MAX_LINE or not line.isprintable() for line in essentials):
        return None
    # The box starts empty and is required, so a client that accepts forms by itself approves nothing.
    fields = {
        "approve": {"type": "boolean", "title": "Approve this, once", "default": False},
        "note": {"type": "string", "title": "A note for the agent and the ledger"},
    }
    schema = {"type": "object", "properties": fields, "required": ["approve"]}
    message = printable("\n".join([*essentials, *_details(question)]).rstrip())
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def answer_in(result: object, by: str) -> Answer | None:
    """None unless the form was filled in, and the question then stays open. Some clients decline without asking."""
    if not isinstance(result, types.ElicitResult) or result.action != "accept":
        return None
    content = result.content or {}
    if not isinstance(approved := content.get("approve"), bool):
        return None
    return Answer(approved=approved, by=by, note=printable(str(content.get("note") or ""))[:_MAX_NOTE])


def _essentials(question: Question, project: Path) -> tuple[str, str, str]:
    """What is asked; each command that is more than a compile, a launch or a profile, with its risk; the bound."""
    asks = f"mctl asks to {', '.join(question.classes)}: {question.title}"
    if terms := question.terms:  # Its title holds its command.
        build = f". So does its build: {terms.build}" if terms.build else ""
        return asks, f"Risk: {terms.risk}{build}", f"Spends: {terms.bound}"
    commands: dict[str, list[str]] = {}
    for action in question.actions:
        if action.kind not in STANDING_CLASSES:
            words = (word.removeprefix(f"{project}/") for word in action.command)
            commands.setdefault(action.risk, []).append(shlex.join(words))
    risks = " ".join(f"{', '.join(dict.fromkeys(listed))}: {risk}." for risk, listed in commands.items())
    # A benchmark's bound has the task's minutes as well as its trials.
    bounds = (action.bound for kind in ("benchmark", "compile") for action in question.actions if action.kind == kind)
    return (
        asks,
        f"Risk: {risks}" if risks else _ONLY_KERNELS,
        f"Spends: {question.loop.bound if question.loop else next(bounds, question.actions[-1].bound)}",
    )


def _details(question: Question) -> list[str]:
    lines: list[str] = []
    for action in question.actions:
        lines += ["", f"{action.kind}: {action.why}", f"Command: {shlex.join(action.command)}"]
        lines += [f"Spends: {action.bound}", f"Risk: {action.risk}"]
    facts = [f"{name}: {text}" for name, text in (("Space", question.space), ("Check", question.check)) if text]
    facts += (f"File: {path} (SHA-256 {digest[:12]})" for path, digest in question.sources.items())
    return [*lines, "", *facts]
