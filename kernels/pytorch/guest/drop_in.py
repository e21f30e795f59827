"""Asking a loaded drop-in whether it takes its fast path."""

import sys
from collections.abc import Sequence


def fallback_reason(target: object, arguments: Sequence[object], /, **keywords: object) -> str | None:
    module = next(each for each in list(sys.modules.values()) if "_OP_NAME" in getattr(each, "__dict__", ()))
    return module.fallback_reason(target, *arguments, **keywords)
