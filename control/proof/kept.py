"""Proofs that held, in the user's own config folder, where a cloned repository cannot put one."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...kernels.command.snapshot import digest_of
from ...kernels.command.source_files import SCRIPTS, is_build_file
from ...kernels.cpp.project_files import SOURCE_SUFFIXES
from ...kernels.patch.changes import Change
from ...kernels.user_config import config_folder
from ...records.proof import Proof, UserProgram
from ...system.scratch import write_atomically
from ..project.reread import changed_files
from .scratch import files_of


class KeptProof:
    """A kept proof stands for exactly one patch, of one program, whose code and build files are as they are now."""

    def __init__(
        self, project: Path, program: UserProgram, changes: Sequence[Change], hashes: Mapping[str, Mapping[str, str]]
    ) -> None:
        """`hashes` are those of each task's target."""
        self._project, self._program = project, program
        self._code = self._code_hashes()
        edits = sorted((os.path.realpath(change.path), change.before or b"", change.after) for change in changes)
        targets = sorted((task_id, sorted(each.items())) for task_id, each in hashes.items())
        facts = (str(project), program.model_dump_json(), edits, targets, sorted(self._code.items()))
        self._path = config_folder() / "proofs" / f"{digest_of(facts)}.json"

    def read(self) -> Proof | None:
        with suppress(OSError, ValueError):
            return Proof.model_validate_json(self._path.read_bytes())
        return None

    def write(self, proof: Proof) -> None:
        """One that failed takes an earlier one away. Where none can be kept, the next `apply` proves again."""
        with suppress(OSError):
            if proof.holds and not self.changed_files():
                write_atomically(self._path, proof.stored_json().encode(), 0o600)
            else:
                self._path.unlink(missing_ok=True)

    def changed_files(self) -> str:
        return changed_files(self._project, self._code, self._code_hashes())

    def _code_hashes(self) -> dict[str, str]:
        files = files_of(self._project, self._program).files
        code = (
            name
            for name in files
            if is_build_file(name) or name.endswith((*SCRIPTS, *SOURCE_SUFFIXES, "CMakeCache.txt"))
        )
        return {str(self._project / name): hashlib.sha256(files[name].read_bytes()).hexdigest() for name in code}
