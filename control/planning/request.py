"""From a request to a plan, for any kind of target. No planner runs a compiler, a kernel or the user's code."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from ...kernels.command.schema import command_value
from ...kernels.cpp.source import absolute
from ...kernels.examples import examples, is_bundled
from ...kernels.limits import capability
from ...kernels.target.key_types import parameter_value
from ...kernels.target.space import Space
from ...records.base import Configuration, parse_value, spell
from ...records.errors import InputError, suggest
from ...records.plan import Binding, Budget, Plan, PlannedParameter, TaskRequest
from ..task.settings import Settings

Planner = Callable[[TaskRequest, Path, str, Budget], Plan]
"""Takes the request, the target's file, its name as the user would type it, and the settings' budget."""


def locate(name: str, folder: Path) -> Path:
    """A file, looked for in the project and then in the current folder, or else a bundled example."""
    given = Path(name).expanduser()
    for path in (folder / given, given):
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            if path.suffix in (".cu", ".cuh", ".ptx"):
                fix = f"draft one for it with `mctl init {shlex.quote(name)}`"
                raise InputError(f"{name} is a source, not a target file", fix)
            return absolute(path)
    bundled = {example.name: example.path for example in examples()}
    if name in bundled:
        return bundled[name]
    near = [*bundled, *(os.path.relpath(path, folder) for path in sorted(folder.glob("*.toml")))]
    raise InputError(f"no target file, recording or example is called `{name}`", suggest(name, near))


def make_plan(request: TaskRequest, path: Path, folder: Path, settings: Settings, planner: Planner) -> Plan:
    name = path.stem if is_bundled(path) else str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    if request.arch:
        capability(request.arch)
    if request.front == request.objective:
        raise InputError(f"the front's objective is the task's own, {request.objective}", "name another one")
    plan = planner(request, path, name, settings.budget)
    if request.rewrites and not plan.can_be_rewritten:
        raise InputError(f"{name} has no kernel to rewrite", "name a kernel's target file, or leave out --rewrites")
    if not request.rewrites and (request.languages or request.tokens):
        raise InputError("languages and tokens are limits of the rewrites, and none is asked for", "give their number")
    changed_baseline(request.compare or {}, plan)
    local = request.placement and not plan.has_kernel and request.placement.flags[0]
    unused = [f"{local} is not used: this target runs on this machine alone"] if local else []
    return plan.replace(warnings=(*plan.warnings, *unused, *settings.warnings))


def planned_parameters(space: Space, bindings: Mapping[str, Binding | None]) -> tuple[PlannedParameter, ...]:
    return tuple(PlannedParameter(name=name, values=own, binding=bindings[name]) for name, own in space.values.items())


def require_allowed(request: TaskRequest, plan: Plan, space: Space) -> None:
    if why := space.violation(changed_baseline(request.compare or {}, plan)):
        raise InputError(f"that configuration is not allowed: {why}", "set other values")


def changed_baseline(changes: Mapping[str, str], plan: Plan) -> Configuration:
    """The other side of a comparison."""
    value_of = command_value if plan.kind == "command" else parameter_value
    parameters = {parameter.name: parameter for parameter in plan.parameters}
    params = dict(plan.baseline)
    for name, text in changes.items():
        if name not in parameters:
            raise InputError(f"{plan.target} has no parameter `{name}`", suggest(name, parameters))
        listed = {spell(value): value for value in parameters[name].values}
        if parameters[name].binding == "option" and text not in ("", *listed):
            raise InputError(f"`{text}` is not an option set of `{name}`", suggest(text, listed))
        try:
            params[name] = listed[text] if text in listed else text and value_of(parse_value(text))
        except ValueError as error:
            raise InputError(*error.args) from None
    return params
