"""From one kernel's captured launches to its target file and data, which count only once they replay faithfully."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, product
from pathlib import Path

from ...kernels.capture.origins import qualified_name
from ...kernels.draft import document
from ...kernels.draft.captured import writer
from ...kernels.draft.captured.asking import Rebuild
from ...kernels.draft.captured.machine_code import closest_draft
from ...kernels.draft.triton import captured as triton
from ...kernels.load.target import read_target
from ...kernels.target.captured import bytes_needed, region_bytes, store, with_outputs
from ...kernels.target.model import Target
from ...records.build import Build
from ...records.campaign import HotKernel
from ...records.capture import CapturedDraft, SeenLaunch
from ...records.errors import InputError, KernelError
from ...records.proof import UserProgram
from ...system.scratch import write_atomically
from ..project.file_writes import can_be_target
from ..project.replay import Replayer
from .choice import headroom

_MOST_SOURCES = 4  # Of the files that define a kernel of one name.


class TargetWriter:
    """A target writer puts the target files of one program's kernels into a folder, and never replaces a file."""

    def __init__(
        self, project: Path, folder: Path, program: UserProgram, replayer: Replayer, ask: Rebuild | None
    ) -> None:
        self._project, self._folder, self._program, self._replayer, self._ask = project, folder, program, replayer, ask
        self._compile_seconds = 0.0

    def write(
        self, hot: HotKernel, captured: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch], room_bytes: int
    ) -> HotKernel:
        """Raises InputError or KernelError, which say why this kernel has no target. Nothing of it is then left."""
        path = next(self._free_paths(qualified_name(hot.kernel.name).rpartition("::")[2]))
        errors: list[InputError | KernelError] = []
        # A program may read outside its buffers at one size, which no replay repeats, and be sound at another.
        choices = [captured, *([launch] for launch in captured if len(captured) > 1)]
        for source, launches in product(self._sources(hot, captured[0]), choices):
            is_written = False
            try:
                draft = self._faithful_draft(launches, surveyed, source, path, room_bytes)
                write_atomically(path, (draft.text + self._program_table(path)).encode())
                is_written = True
            except (InputError, KernelError) as error:
                errors.append(error)
                continue
            finally:
                if not is_written:
                    shutil.rmtree(path.with_suffix(".data"), ignore_errors=True)
            is_alone = launches is not captured
            moved = sum(map(region_bytes, draft.shapes[0].regions.values()))
            return hot.replace(
                state="captured",
                target=os.path.relpath(path, self._project),
                shapes=tuple(shape.sizes for shape in draft.shapes),
                data_bytes=bytes_needed(draft.shapes),
                headroom=headroom(launches[0].time_ms / launches[0].count, moved, self._replayer.copy_gb_s()),
                compile_seconds=self._compile_seconds,
                l2="warm" if moved < self._replayer.card().l2_bytes else "cold",
                notes=(*draft.notes, *([f"it has only one of its sizes: {errors[0].problem}"] if is_alone else [])),
            )
        raise errors[0]

    def _free_paths(self, name: str) -> Iterator[Path]:
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:80] or "kernel"
        paths = (self._folder / (f"{stem}-{number}.toml" if number > 1 else f"{stem}.toml") for number in count(1))
        return (
            path
            for path in paths
            if can_be_target(path) and not os.path.lexists(path) and not os.path.lexists(path.with_suffix(".data"))
        )

    def _sources(self, hot: HotKernel, launch: SeenLaunch) -> list[Path]:
        """Of several, those that are named like the program or lie near it go first."""
        if launch.call:
            return [launch.call.file]
        files = dict.fromkeys(self._project / place.rpartition(":")[0] for place in hot.kernel.sources)
        words = [self._program.folder / word for word in self._program.command]

        def distance(file: Path) -> tuple[bool, int]:
            shared = max(len(Path(os.path.commonpath([file, os.path.normpath(word)])).parts) for word in words)
            return file.stem not in (word.stem for word in words), -shared

        return sorted(files, key=distance)[:_MOST_SOURCES]

    def _faithful_draft(
        self, captured: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch], source: Path, path: Path, room_bytes: int
    ) -> CapturedDraft:
        self._compile_seconds = 0.0
        language = triton if captured[0].call else writer
        draft = language.draft_captured(captured, surveyed, source, self._project, path, self._ask)
        if (needed := bytes_needed(draft.shapes)) > room_bytes:
            problem = f"its data takes {needed / 2**20:,.0f} MiB, and {room_bytes / 2**20:,.0f} of the limit are left"
            raise InputError(problem, "raise --data-mib, or run the program on a smaller problem")
        store(path.with_suffix(".data"), draft.shapes)
        if language is writer:
            draft, _ = closest_draft(draft, path, captured[0], self._baseline_of)
        replay = self._replayer.replay(read_target(path, tables=draft.tables), draft.shapes, find_outputs=True)
        if replay.measurement.status != "ok":
            problem = f"replaying it does not give the program's own output: {replay.measurement.detail}"
            raise KernelError(problem, "check that the program was built from these sources, as they are now")
        return draft.replace(text=with_outputs(draft.text, replay.written)) if replay.written else draft

    def _baseline_of(self, target: Target) -> Build:
        build = self._replayer.baseline_of(target)
        self._compile_seconds = build.seconds
        return build

    def _program_table(self, path: Path) -> str:
        program = self._program
        rows = [
            document.Line("run", list(program.command)),
            document.Line("folder", os.path.relpath(program.folder, path.parent)),
            *([document.Line("build", program.build)] if program.build else []),
        ]
        return "\n" + document.table("program", rows, "A patch is proven on this command before it is written.")


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
