"""The built-in rewriter's model: one call for each brief, with no tools and no memory."""

import asyncio

from ...control.task.settings import ModelSettings
from ...records.rewrite import ModelReply
from ...system.environment import without_keys
from .conversation import Message, tokens_in
from .endpoint import NO_MODEL, Endpoint, configured_model, endpoint_for
from .exchange import ModelRequest, WindowError, truncation_error
from .usage import PromptSize

_INSTRUCTIONS = "You write fast, correct GPU kernels. Answer in the form that the brief asks for."


class ModelRewriter:
    """This rewriter sends each brief to the configured model."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.name = f"{endpoint.model} at {endpoint.host}"

    @property
    def reply_tokens(self) -> int:
        return self._endpoint.dialect.reply_tokens

    def write(self, brief: str, reply_tokens: int) -> ModelReply:
        from .client import call_model

        if (room := self._endpoint.settings.context_tokens - tokens_in(brief)) < 1:
            fix = "raise `context_tokens` under [model], if the model has the room"
            raise WindowError(f"the brief does not fit {self._endpoint.model}'s context", fix)
        entries = (Message(role="user", text=without_keys(brief)),)
        pieces: list[str] = []
        request = ModelRequest(self._endpoint, _INSTRUCTIONS, entries, (), min(reply_tokens, room))
        end = asyncio.run(call_model(request, pieces.append))
        size, fault = PromptSize(tokens_in(brief), end.counts.prompt), None
        if not self._endpoint.is_openai and size.was_truncated():
            fault = truncation_error(self._endpoint, size)
        elif end.cut_by:
            fault = end.cut_off(self._endpoint)
        reply = ModelReply(text=without_keys("".join(pieces)), tokens=end.counts.charged)
        return reply.replace(problem=fault.problem, fix=fault.fix) if fault else reply


def configured_rewriter(settings: ModelSettings) -> ModelRewriter | None:
    model = configured_model(settings)
    return None if model == NO_MODEL else ModelRewriter(endpoint_for(model, settings))
