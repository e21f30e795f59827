"""The names of the files that no model may read."""

import re
from pathlib import PurePath

_PRIVATE = re.compile(
    r"\..*|.*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|gpg|tfvars|tfstate)|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|api[_-]?keys?)([._-](?!.*\.(cuh?|h|hpp|cpp)$).*)?|token(\.txt|\.json)?",
    re.IGNORECASE | re.DOTALL,
)


def is_private(relative: PurePath | str) -> bool:
    """Whether a part of the path is hidden, or suggests a secret."""
    return any(_PRIVATE.fullmatch(part) for part in PurePath(relative).parts)
