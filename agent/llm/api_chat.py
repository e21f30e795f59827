"""The Chat Completions API, which most compatible servers speak."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

from openai import AsyncOpenAI, omit
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionMessageParam
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall
from openai.types.shared_params import FunctionDefinition

from .conversation import ToolUse
from .exchange import LENGTH, ModelRequest, ReplyEnd, Unseen
from .usage import TokenCounts

_EARLY = {"length": LENGTH, "content_filter": "the server's content filter"}
# Those of DeepSeek, of vLLM and Ollama, of OpenRouter and of Gemini. Other fields describe a chunk, not the message.
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


async def stream(client: AsyncOpenAI, request: ModelRequest) -> AsyncIterator[str | Unseen | ReplyEnd]:
    endpoint = request.endpoint
    functions = [FunctionDefinition(**tool.definition) for tool in request.tools]
    chunks = await client.chat.completions.create(
        model=endpoint.model,
        messages=cast(list[ChatCompletionMessageParam], list(_messages(request))),
        tools=[{"type": "function", "function": function} for function in functions] or omit,
        max_tokens=request.reply_tokens if endpoint.dialect.limit_name == "max_tokens" else omit,
        max_completion_tokens=omit if endpoint.dialect.limit_name == "max_tokens" else request.reply_tokens,
        reasoning_effort=endpoint.settings.reasoning_effort or omit,
        stream=True,
        stream_options={"include_usage": True},
    )
    end, finish, by_index = ReplyEnd(), None, dict[int, ToolUse]()
    async with chunks:
        async for chunk in chunks:
            end.counts = _counts(chunk.usage) if chunk.usage else end.counts
            for choice in chunk.choices or ():
                finish = choice.finish_reason or finish
                if not (delta := choice.delta):
                    continue
                extras = {name: value for name, value in (delta.model_extra or {}).items() if name in _REASONING_FIELDS}
                _merge(end.extras, extras)
                if thought := extras.get("reasoning_content") or extras.get("reasoning"):
                    yield Unseen(len(thought))
                if text := delta.content or delta.refusal:
                    yield text
                for part in delta.tool_calls or ():
                    _gather(part, by_index, end.uses)
                    yield Unseen(len((part.function and part.function.arguments) or ""))
    if finish:
        end.cut_by = _EARLY.get(finish, "")
        yield end


def _counts(usage: CompletionUsage) -> TokenCounts:
    cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    reasoning = usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
    return TokenCounts.of(usage.total_tokens, usage.prompt_tokens, cached, reasoning)


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Text and lists come in parts. Anything else, such as a signature's table, comes whole."""
    for name, value in piece.items():
        if isinstance(value, str | list) and name in whole:
            whole[name] += value
        elif value is not None:
            whole[name] = value


def _gather(part: ChoiceDeltaToolCall, by_index: dict[int, ToolUse], uses: list[ToolUse]) -> None:
    use, function = by_index.get(part.index), part.function
    # Some servers give every call the index 0, and only a new id tells them apart.
    if use is None or (part.id and part.id != use.id and function and function.name):
        use = by_index[part.index] = ToolUse(id=part.id or "", name="", arguments="")
        uses.append(use)
    _merge(use.extras, part.model_extra or {})
    if function:
        use.name = use.name or function.name or ""
        use.arguments += function.arguments or ""


def _messages(request: ModelRequest) -> Iterator[dict[str, Any]]:
    yield {"role": "system", "content": request.instructions}
    # DeepSeek wants the field on every message of the assistant, and so also on those that mctl wrote.
    blank = {"reasoning_content": ""} if any("reasoning_content" in each.extras for each in request.entries) else {}
    for entry in request.entries:
        if entry.role == "user":
            yield {"role": "user", "content": entry.text}
            continue
        message: dict[str, Any] = {**blank, **entry.extras, "role": "assistant", "content": entry.text}
        if entry.uses:
            message |= {"content": entry.text or None, "tool_calls": list(map(_tool_call, entry.uses))}
        yield message
        for use in entry.uses:
            yield {"role": "tool", "tool_call_id": use.id, "content": use.result}


def _tool_call(use: ToolUse) -> dict[str, Any]:
    return use.extras | {"id": use.id, "type": "function", "function": {"name": use.name, "arguments": use.arguments}}
