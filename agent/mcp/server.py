"""The tool table and the resources over MCP, for one connection on standard input and output."""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from ... import __version__, prompts
from ...control.project.project import Project
from ...control.task.markdown import printable
from ...records.approval import Approval, ApprovalClass
from ...records.errors import MctlError
from ...records.rewrite import Author
from ...system.environment import without_keys
from ...system.error_log import explained
from ...system.quotes import without_output
from ..tools import table
from ..tools.apply import ApplyResult
from ..tools.base import Failure, Result, Tool
from ..tools.campaigns import CampaignBrief
from ..tools.context import Call, ToolContext
from ..tools.inspection import Awaiting
from ..tools.status import StatusBrief, get_status
from . import elicitation
from .resources import CURRENT, RESOURCES, read_resource, uri_of

PROGRESS_SECONDS = 1.0
_MARKDOWN = "text/markdown"
_FORM = "approval"
_Reply = types.CallToolResult | types.InputRequiredResult


@dataclass(frozen=True)
class _Asked:
    """A question that went to the client, and the call that raised it."""

    approval: Approval
    params: types.CallToolRequestParams
    result: Result


class Connection:
    """A connection serves one MCP client, and puts the questions of its tasks to the person behind it."""

    # The SDK's low-level server, because the schemas come from the table and a question exists only once a task does.
    def __init__(self, project: Project, by: str, approved: frozenset[ApprovalClass] = frozenset()) -> None:
        self._project = project
        self._by = by
        self._tools = ToolContext(project, attended=False, approved=approved)
        self._asked: dict[str, _Asked] = {}
        self._shown: set[str] = set()

    async def serve(self) -> None:
        server = Server(
            "mission-control",
            version=__version__,
            instructions=f"{prompts.load('mcp')}\n\n{prompts.load('bridge')}",  # Some clients keep only the start.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
        )
        try:
            async with stdio_server() as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
        finally:
            self._tools.close()

    async def _list_tools(self, _context: ServerRequestContext, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(each) for each in table.TOOLS.values()])

    async def _call_tool(self, context: ServerRequestContext, params: types.CallToolRequestParams) -> _Reply:
        with _as_protocol_errors():
            if params.request_state is None:
                return await self._reply(context, params, await self._run(context, params))
            # The client repeats the call with the answer, and that must not start a second task.
            if (asked := self._asked.pop(params.request_state, None)) is None:
                raise MCPError(types.INVALID_PARAMS, "That question is no longer open here. Ask for the status.")
            return await self._settle(context, asked, (params.input_responses or {}).get(_FORM))

    def _question_to_put(self, name: str, result: Result) -> Approval | None:
        """A task asks its later questions while it runs, so a status brings up those of this connection's, once."""
        reported = result.approval if isinstance(result, StatusBrief | CampaignBrief | ApplyResult | Awaiting) else None
        approval = reported and next((each for each in self._project.questions() if each.id == reported.id), None)
        if approval is None:
            return None
        ours = any(each.task_id in (approval.task_id, approval.campaign_id) for each in self._tools.allowance.charges)
        later = name == get_status.name and ours and approval.id not in self._shown
        return approval if later or table.TOOLS[name].effect in ("inspects", "starts", "writes") else None

    async def _reply(
        self, context: ServerRequestContext, params: types.CallToolRequestParams, result: Result
    ) -> _Reply:
        asks = elicitation.can_elicit(context.session.client_capabilities)
        if not asks or (approval := await asyncio.to_thread(self._question_to_put, params.name, result)) is None:
            return _packed(result)
        if (form := elicitation.form_for(approval.question, self._project.folder)) is None:
            return _packed(result)
        self._shown.add(approval.id)
        asked = _Asked(approval, params, result)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            self._asked[token := secrets.token_urlsafe(16)] = asked
            return types.InputRequiredResult(
                input_requests={_FORM: types.ElicitRequest(params=form)}, request_state=token
            )
        response = None
        with suppress(MCPError, ValueError):  # The client could not ask after all, which leaves `mctl approve`.
            response = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
        return await self._settle(context, asked, response)

    async def _run(self, context: ServerRequestContext, params: types.CallToolRequestParams) -> Result:
        client, latest = _client_name(context), deque(["working"], maxlen=1)
        call = Call(f"{client}, for {self._by}", author=Author(name=client, is_metered=False), report=latest.append)
        reporting = asyncio.create_task(_send_progress(context, latest))
        try:
            return await table.call_tool_in_thread(self._tools, params.name, json.dumps(params.arguments or {}), call)
        finally:
            reporting.cancel()

    async def _settle(self, context: ServerRequestContext, asked: _Asked, response: object) -> _Reply:
        """Pass on the person's answer, and report how things stand after it."""
        if answer := elicitation.answer_in(response, f"{self._by}, in a form shown by {_client_name(context)}"):
            try:
                await asyncio.to_thread(self._project.answer, asked.approval, answer)
                await asyncio.to_thread(self._project.wait_until_answered, asked.approval)
            except MctlError as error:
                return _packed(Failure.of(error))
        if isinstance(asked.result, ApplyResult | Awaiting):  # The same call now has its outcome.
            return _packed(await self._run(context, asked.params))
        asker = asked.approval.task_id or asked.approval.campaign_id
        status = types.CallToolRequestParams(name=get_status.name, arguments={"task_id": asker})
        return await self._reply(context, status, await self._run(context, status))

    async def _list_resources(self, _context: ServerRequestContext, _params: object) -> types.ListResourcesResult:
        listed = [types.Resource(uri=uri_of(CURRENT, name), **_about(name)) for name in RESOURCES]
        return types.ListResourcesResult(resources=listed)

    async def _list_templates(
        self, _context: ServerRequestContext, _params: object
    ) -> types.ListResourceTemplatesResult:
        listed = [
            types.ResourceTemplate(uri_template=uri_of("{project_id}", name), **_about(name)) for name in RESOURCES
        ]
        return types.ListResourceTemplatesResult(resource_templates=listed)

    async def _read_resource(
        self, _context: ServerRequestContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        with _as_protocol_errors():
            text = await asyncio.to_thread(read_resource, self._project, params.uri)
        contents = types.TextResourceContents(uri=params.uri, mime_type=_MARKDOWN, text=text)
        return types.ReadResourceResult(contents=[contents])


async def _send_progress(context: ServerRequestContext, latest: deque[str]) -> None:
    """The progress is the call's seconds, since it must grow each time. The SDK sends none unless the client asked."""
    started = time.monotonic()
    while True:
        await asyncio.sleep(PROGRESS_SECONDS)
        await context.session.report_progress(time.monotonic() - started, None, printable(without_output(latest[0])))


def serve(project: Project, by: str, approved: frozenset[ApprovalClass] = frozenset()) -> None:
    """Until the client closes standard input. `approved` holds the classes that the user gave with --approve."""
    with suppress(KeyboardInterrupt):
        asyncio.run(Connection(project, by, approved).serve())


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    """The SDK would send the client an unknown error's text as it is, and keep no traceback."""
    try:
        yield
    except MCPError:
        raise
    except Exception as error:
        code = types.INVALID_PARAMS if isinstance(error, MctlError) else types.INTERNAL_ERROR
        raise MCPError(code, str(explained(error))) from None


def _about(resource: str) -> dict[str, Any]:
    return {"name": resource, "description": RESOURCES[resource].__doc__, "mime_type": _MARKDOWN}


def _described(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.effect == "reads", destructive_hint=tool.effect == "writes", open_world_hint=False
    )
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema(), annotations=hints)


def _packed(result: Result) -> types.CallToolResult:
    text = without_keys(result.as_json())
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=json.loads(text),
        is_error=isinstance(result, Failure),
    )


def _client_name(context: ServerRequestContext) -> str:
    params = context.session.client_params
    return f"the MCP client {printable(params.client_info.name)[:40]}" if params else "an MCP client"
