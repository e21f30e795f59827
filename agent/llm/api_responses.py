"""The Responses API, with nothing stored on the server: every call carries the whole conversation."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

from openai import APIError, AsyncOpenAI, omit
from openai.types.responses import FunctionToolParam, Response, ResponseInputItemParam, ResponseOutputItem

from .conversation import Message, ToolUse
from .exchange import LENGTH, ModelRequest, ReplyEnd, Unseen
from .usage import TokenCounts

_EARLY = {"max_output_tokens": LENGTH, "content_filter": "the server's content filter"}


async def stream(client: AsyncOpenAI, request: ModelRequest) -> AsyncIterator[str | Unseen | ReplyEnd]:
    effort = request.endpoint.settings.reasoning_effort
    # Raw events, because the SDK's `responses.stream` needs fields that llama-server leaves out.
    events = await client.responses.create(
        model=request.endpoint.model,
        instructions=request.instructions,
        input=cast(list[ResponseInputItemParam], list(_items(request))),
        # Strict mode would make the model fill in every limit that the user left out.
        tools=[FunctionToolParam(type="function", strict=False, **tool.definition) for tool in request.tools],
        max_output_tokens=request.reply_tokens,
        reasoning={"effort": effort} if effort else omit,
        store=False,
        stream=True,
    )
    items: list[ResponseOutputItem] = []
    async with events:
        async for event in events:
            if event.type == "response.output_text.delta" or event.type == "response.refusal.delta":
                yield event.delta
            elif (
                event.type == "response.reasoning_text.delta" or event.type == "response.function_call_arguments.delta"
            ):
                yield Unseen(len(event.delta))
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "response.completed" or event.type == "response.incomplete":
                yield _reply_end(event.response, items or event.response.output or [])
            elif event.type == "response.failed" or event.type == "error":
                error = event if event.type == "error" else event.response.error
                said = error.message if error else "no reason given"
                raise APIError(said, events.response.request, body={"code": error and error.code})


def _reply_end(response: Response, items: list[ResponseOutputItem]) -> ReplyEnd:
    end = ReplyEnd()
    if usage := response.usage:
        cached = usage.input_tokens_details and usage.input_tokens_details.cached_tokens
        reasoning = usage.output_tokens_details and usage.output_tokens_details.reasoning_tokens
        end.counts = TokenCounts.of(usage.total_tokens, usage.input_tokens, cached, reasoning)
    if response.status == "incomplete":
        end.cut_by = _EARLY.get(str(response.incomplete_details and response.incomplete_details.reason), "the server")
    for item in items:
        if item.type == "function_call":
            end.uses.append(ToolUse(id=item.call_id or "", name=item.name or "", arguments=item.arguments or ""))
        elif item.type == "message" and item.phase in ("commentary", "final_answer"):
            end.phase = item.phase
    # An item that is only an id names something that the server was told not to store.
    thoughts = [item for item in items if item.type == "reasoning"]
    if thoughts and all(item.encrypted_content or item.content for item in thoughts):
        end.output = [item.to_dict(mode="json", exclude_none=True, warnings=False) for item in items]
    return end


def _items(request: ModelRequest) -> Iterator[dict[str, Any]]:
    for entry in request.entries:
        if entry.output:
            yield from _as_it_came(entry)
        else:
            if entry.text:
                phase = {"phase": entry.phase} if entry.phase else {}
                yield {"type": "message", "role": entry.role, "content": entry.text, **phase}
            yield from map(_function_call, entry.uses)
        for use in entry.uses:
            yield {"type": "function_call_output", "call_id": use.id, "output": use.result}


def _as_it_came(entry: Message) -> list[dict[str, Any]]:
    """The output, up to the first call that was not run."""
    items, uses = [], iter(entry.uses)
    for item in entry.output:
        if item["type"] != "function_call":
            items.append(item)
        elif use := next(uses, None):
            items.append(item | _function_call(use))
        else:
            break
    while items and items[-1]["type"] == "reasoning":  # The server refuses reasoning that leads to nothing.
        items.pop()
    return items


def _function_call(use: ToolUse) -> dict[str, Any]:
    return {"type": "function_call", "call_id": use.id, "name": use.name, "arguments": use.arguments}
