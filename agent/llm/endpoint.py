"""Which model answers, where, on which API and with which key."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from ...control.task.settings import ModelSettings
from ...records.errors import InputError
from ...records.rewrite import Author
from ...system.environment import without_keys

NO_MODEL = "none"
DEFAULT_MODEL = "gpt-6.2-sol"
_OPENAI_URL = "https://api.openai.com/v1"


@dataclass
class Dialect:
    """A dialect is the form of request that a server takes. It starts as a guess, which refusals correct."""

    api: Literal["responses", "chat"]
    limit_name: Literal["max_tokens", "max_completion_tokens"]
    reply_tokens: int


@dataclass(frozen=True)
class Endpoint:
    """An endpoint is one model on one server."""

    model: str
    settings: ModelSettings = field(repr=False)
    dialect: Dialect
    is_openai: bool
    url: str = field(repr=False)
    key: str = field(repr=False)

    @property
    def host(self) -> str:
        """Fit to show: a URL may hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def author(self) -> Author:
        return Author(name=f"{self.model} at {self.host}", is_metered=True)


def configured_model(settings: ModelSettings) -> str:
    """An address alone chooses nothing: it does not say which of the server's models to use."""
    return settings.name or (DEFAULT_MODEL if _key() else NO_MODEL)


def configured_endpoint(settings: ModelSettings) -> Endpoint | None:
    return None if (model := configured_model(settings)) == NO_MODEL else endpoint_for(model, settings)


def endpoint_for(model: str, settings: ModelSettings) -> Endpoint:
    url, key = os.environ.get("OPENAI_BASE_URL", "").strip() or settings.base_url or _OPENAI_URL, _key()
    if not re.fullmatch(r"\S{1,200}", model) or not model.isprintable() or without_keys(model) != model:
        raise InputError("that is not a model's name", f"give one word, such as {DEFAULT_MODEL}, or `{NO_MODEL}`")
    if not _is_http(url):
        fix = "set OPENAI_BASE_URL, or base_url under [model], to one such as http://127.0.0.1:8080/v1"
        raise InputError("the model server's address is not an http or https URL", fix)
    is_openai = f".{urlsplit(url).hostname}".endswith(".api.openai.com")
    if not key and is_openai:
        fix = "set OPENAI_API_KEY, or OPENAI_BASE_URL for another server, and open mctl again"
        raise InputError(f"`{model}` needs a key or a server", fix)
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY holds a character that no key has", "set it again, and open mctl again")
    api = settings.api if settings.api != "auto" else "responses" if is_openai else "chat"
    dialect = Dialect(api, "max_completion_tokens" if is_openai else "max_tokens", settings.reply_tokens)
    return Endpoint(model=model, settings=settings, dialect=dialect, is_openai=is_openai, url=url, key=key)


def _key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
