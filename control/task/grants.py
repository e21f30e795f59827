"""What lives in the user's own config folder, out of a cloned repository's reach: standing grants, and the key that
signs answers, tasks and writes."""

import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...kernels.user_config import config_folder
from ...records.approval import STANDING_CLASSES, Answer, Approval, ApprovalClass
from ...records.errors import InfrastructureError


def standing(project: Path) -> frozenset[ApprovalClass]:
    return frozenset(kind for kind in STANDING_CLASSES if _grant_file(project, kind).is_file())


def grant(project: Path, classes: Iterable[ApprovalClass]) -> None:
    """One file a grant, so that deleting it takes the grant back."""
    with _explained():
        for kind in STANDING_CLASSES.intersection(classes):
            path = _grant_file(project, kind)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.fsencode(project) + b"\n")


def sign(approval: Approval, answer: Answer) -> str:
    """A ledger can come from anywhere, with rows or triggers that answer. It cannot hold this."""
    text = repr((approval.id, digest_of(approval.question.model_dump_json()), answer.model_dump_json()))
    return hmac.new(_key(), text.encode(), "sha256").hexdigest()


def seal(project: Path, task_id: str) -> bytes:
    """Shows that this user made the task, in this folder."""
    return hmac.digest(_key(), repr(("task", str(project), task_id)).encode(), "sha256")


def sign_permit(project: Path, task_id: str, body: bytes) -> bytes:
    """Shows that this user approved the task's run beforehand, in this folder."""
    return hmac.new(_key(), repr(("permit", str(project), task_id)).encode() + body, "sha256").hexdigest().encode()


def sign_journal(place: str | int, body: bytes) -> bytes:
    """Shows that this user approved the write, in the folder that has this path or inode."""
    return hmac.new(_key(), repr(("journal", place)).encode() + body, "sha256").hexdigest().encode()


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _grant_file(project: Path, kind: ApprovalClass) -> Path:
    return config_folder() / "grants" / f"{project.name}-{digest_of(str(project))[:12]}.{kind}"


def _key() -> bytes:
    path = config_folder() / "approval.key"
    with _explained():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent) as file, contextlib.suppress(FileExistsError):
                file.write(secrets.token_bytes(32))
                file.flush()
                os.link(file.name, path)  # Whole or absent, and the first of two racing processes wins.
        return path.read_bytes()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "set XDG_CONFIG_HOME to a folder that you can write"
        raise InfrastructureError(f"cannot use {config_folder()}: {error.strerror}", fix) from None
