"""Markdown built from text that came from anywhere. An empty block leaves no trace."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: str) -> str:
    """Text from a file or a compiler, without the characters that steer a terminal."""
    return _CONTROL.sub("\ufffd", value)


def text(value: object) -> str:
    """One line that Markdown shows as it is. Spans in backticks stay code."""
    parts = re.split(r"(`[^`]+`)", " ".join(printable(str(value)).split()))
    escaped = (re.sub(r"[\\`*\[\]<>~&]|\b_|_\b", r"\\\g<0>", part) for part in parts[::2])
    return "".join(plain + code for plain, code in zip(escaped, [*parts[1::2], ""], strict=True))


def code(value: str) -> str:
    return f"`{' '.join(printable(value).replace('`', chr(39)).split())}`"


def codes(values: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(code, values[:most])) + (f" and {len(values) - most} more" if len(values) > most else "")


def fenced(lines: Iterable[str], language: str = "") -> str:
    body = printable("\n".join(lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}{language}\n{body}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(text(cell).replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if len(lines) > 1 else ""


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def section(title: str, *blocks: str) -> str:
    return document(f"## {title}", *blocks).rstrip() if any(blocks) else ""


def document(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
