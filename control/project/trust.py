"""A state folder may have come with a cloned repository, and then all of it is a stranger's word."""

import hmac
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...kernels.user_config import config_folder
from ...ledger import Ledger
from ...records.approval import Action, ApprovalClass
from ...records.errors import InfrastructureError, InputError, NotApprovedError
from ...records.task import Task
from ..task import grants
from ..task.approvals import Permits
from ..task.grants import digest_of

_SEAL = "seal"
_PERMIT = "permit"
_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


def require_no_links(path: Path) -> None:
    """Files are made and written in the state folder without a question, so none may lead elsewhere."""
    if path.is_symlink():
        problem = f"{path} is a symbolic link, which could send mctl's writes anywhere"
        raise InputError(problem, "remove it; to keep the state elsewhere, name that folder with --project")
    # Whoever uses a folder that cannot be listed says so.
    with suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            if not entry.is_file(follow_symlinks=False):
                require_no_links(Path(entry.path))


def require_plain_id(ledger: Ledger, task: Task) -> None:
    """Files are named after it."""
    if not _ID.fullmatch(task.id):
        problem = f"{ledger.path} holds a task called {task.id[:80]!r}, which mctl cannot have written"
        raise InputError(problem, "move it away to start a new ledger")


def seal(folder: Path, ledger: Ledger, task: Task) -> None:
    """Marks the task as this user's own. With no config folder to keep the key in, it gets no mark."""
    try:
        mark = grants.seal(folder, task.id)
    except InfrastructureError:
        return
    ledger.save_artifact(task.id, _SEAL, mark)


def caution_unless_sealed(folder: Path, ledger: Ledger, task: Task) -> tuple[Action, ...]:
    """What to add to a question about the task. Its stored values reach compilers and commands unchecked."""
    with suppress(InfrastructureError):
        stored = ledger.artifact(task.id, _SEAL)
        if isinstance(stored, bytes) and hmac.compare_digest(stored, grants.seal(folder, task.id)):
            return ()
    action = Action(
        kind="execute",
        command=("trust", str(ledger.path)),
        why=f"carry on task {task.id}, which you did not start in this folder on this machine",
        risk="whoever wrote that ledger chooses what runs with your user's rights, and part of what is shown here",
        bound="until this command or its task ends",
    )
    return (action,)


def leave_permit(folder: Path, ledger: Ledger, task_id: str, by: str, classes: Iterable[ApprovalClass]) -> None:
    """For the task's runner, which may be another process. With no config folder for the key, the task will ask."""
    body = json.dumps({by: list(classes)}).encode()
    with suppress(InfrastructureError):
        ledger.save_artifact(task_id, _PERMIT, grants.sign_permit(folder, task_id, body) + b" " + body)


def take_permit(folder: Path, ledger: Ledger, task_id: str) -> Permits:
    """It serves one run, so a task that is resumed or given a rewrite asks."""
    if not (stored := ledger.artifact(task_id, _PERMIT)) or not isinstance(stored, bytes):
        return {}
    ledger.save_artifact(task_id, _PERMIT, b"")
    mark, _, body = stored.partition(b" ")
    with suppress(InfrastructureError):
        if hmac.compare_digest(mark, grants.sign_permit(folder, task_id, body)):
            return {by: frozenset(classes) for by, classes in json.loads(body).items()}
    return {}


def remember_cluster(project: Path, address: str) -> None:
    """One file each, so that deleting it takes the trust back."""
    path = _cluster_file(project, address)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(f"{project}\n{address}\n"))
    except OSError as error:
        fix = "set XDG_CONFIG_HOME to a folder that you can write"
        raise InfrastructureError(f"cannot use {config_folder()}: {error.strerror}", fix) from None


def require_named(project: Path, address: str) -> None:
    """Joining a cluster sends it the sources and trusts its replies, so an address in the ledger is not enough."""
    if not _cluster_file(project, address).is_file():
        problem = f"the task is set to run on the Ray cluster at {address}, which you have not named for this project"
        raise NotApprovedError(problem, "name a cluster that you trust: `mctl resume --ray ADDRESS`")


def _cluster_file(project: Path, address: str) -> Path:
    return config_folder() / "clusters" / digest_of(repr((str(project), address)))[:24]
