"""From one kernel's captured launches to its target file and data, which count only once they replay faithfully."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice, product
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
from ...system.threads import in_background
from ..project.file_writes import can_be_target
from ..project.replay import Replayer, error_of_replay
from .choice import headroom

_MOST_SOURCES = 4  # Of the files that define a kernel of one name.


class TargetWriter:
    """A target writer puts the target files of one program's kernels into a folder, and never replaces a file."""

    def __init__(
        self,
        project: Path,
        folder: Path,
        program: UserProgram,
        replayer: Replayer,
        ask: Rebuild | None,
        room_bytes: int,
    ) -> None:
        self._project, self._folder, self._program, self._replayer, self._ask = project, folder, program, replayer, ask
        self._room_bytes = room_bytes
        self._held_bytes: dict[Path, int] = {}
        """Of each target's data, by the path of its file."""
        self._compile_seconds = 0.0

    def begin(
        self, hot: HotKernel, captured: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch]
    ) -> Callable[[], HotKernel]:
        """Drafts the kernel's target and starts its compile, so that several kernels compile side by side.

        The function that it returns writes the target. Its InputError or KernelError says why there is none.
        """
        path = next(self._free_paths(qualified_name(hot.kernel.name).rpartition("::")[2]))
        self._held_bytes[path] = 0
        # A program may read outside its buffers at one size, which no replay repeats, and be sound at another.
        choices = [captured, *([launch] for launch in captured if len(captured) > 1)]
        errors: list[InputError | KernelError] = []
        drafts = self._drafts(product(self._sources(hot, captured[0]), choices), surveyed, path, errors)
        first = list(islice(drafts, 1))

        def finish() -> HotKernel:
            for launches, draft in chain(first, drafts):
                try:
                    draft = self._faithful(draft, launches[0], path)
                except (InputError, KernelError) as error:
                    errors.append(error)
                    continue
                write_atomically(path, (draft.text + self._program_table(path)).encode())
                alone = [f"it has only one of its sizes: {errors[0].problem}"] if launches is not captured else []
                return self._described(hot, draft, launches[0], path).replace(notes=(*draft.notes, *alone))
            raise errors[0]

        return finish

    def close(self) -> None:
        """Removes the data of each kernel that got no target."""
        for path in self._held_bytes:
            if not path.exists():
                self._drop_data(path)

    def _drop_data(self, path: Path) -> None:
        shutil.rmtree(path.with_suffix(".data"), ignore_errors=True)
        self._held_bytes[path] = 0

    def _described(self, hot: HotKernel, draft: CapturedDraft, launch: SeenLaunch, path: Path) -> HotKernel:
        moved = sum(map(region_bytes, draft.shapes[0].regions.values()))
        return hot.replace(
            state="captured",
            target=os.path.relpath(path, self._project),
            shapes=tuple(shape.sizes for shape in draft.shapes),
            data_bytes=self._held_bytes[path],
            headroom=headroom(launch.time_ms / launch.count, moved, self._replayer.copy_gb_s()),
            compile_seconds=self._compile_seconds,
            l2="warm" if moved < self._replayer.card().l2_bytes else "cold",
        )

    def _free_paths(self, name: str) -> Iterator[Path]:
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:80] or "kernel"
        paths = (self._folder / (f"{stem}-{number}.toml" if number > 1 else f"{stem}.toml") for number in count(1))
        return (
            path
            for path in paths
            if can_be_target(path) and path not in self._held_bytes
            if not os.path.lexists(path) and not os.path.lexists(path.with_suffix(".data"))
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

    def _drafts(
        self,
        ways: Iterable[tuple[Path, Sequence[SeenLaunch]]],
        surveyed: Sequence[SeenLaunch],
        path: Path,
        errors: list[InputError | KernelError],
    ) -> Iterator[tuple[Sequence[SeenLaunch], CapturedDraft]]:
        """A draft for each source and choice of launches that has one. Its data stays until the next is asked for."""
        for source, launches in ways:
            try:
                yield launches, self._stored_draft(launches, surveyed, source, path)
            except (InputError, KernelError) as error:
                errors.append(error)
            self._drop_data(path)

    def _stored_draft(
        self, captured: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch], source: Path, path: Path
    ) -> CapturedDraft:
        language = triton if captured[0].call else writer
        draft = language.draft_captured(captured, surveyed, source, self._project, path, self._ask)
        needed, room = bytes_needed(draft.shapes), self._room_bytes - sum(self._held_bytes.values())
        if needed > room:
            problem = f"its data takes {needed / 2**20:,.0f} MiB, and {room / 2**20:,.0f} of the limit are left"
            raise InputError(problem, "raise --data-mib, or run the program on a smaller problem")
        self._held_bytes[path] = needed
        store(path.with_suffix(".data"), draft.shapes)
        if language is writer:
            with suppress(InputError):  # Another of the draft's texts may be readable.
                in_background(self._replayer.baseline_of, read_target(path, tables=draft.tables))  # Into the cache.
        return draft

    def _faithful(self, draft: CapturedDraft, launch: SeenLaunch, path: Path) -> CapturedDraft:
        self._compile_seconds = 0.0
        if not launch.call:
            draft, _ = closest_draft(draft, path, launch, self._baseline_of)
        replay = self._replayer.replay(read_target(path, tables=draft.tables), draft.shapes, find_outputs=True)
        if replay.measurement.status != "ok":
            raise error_of_replay(replay)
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
