"""From one kernel's captured launches to its target file and data, which count only once they replay faithfully."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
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
from ...records.errors import InfrastructureError, InputError
from ...records.proof import UserProgram
from ...records.task import Obstacle
from ...system.error_log import explained
from ...system.scratch import write_atomically
from ...system.threads import in_background
from ..project.file_writes import can_be_target
from ..project.replay import Replayer, error_of_replay
from .choice import headroom

_MOST_SOURCES = 4  # Of the files that define a kernel of one name.


@dataclass
class PendingTarget:
    """This is a kernel whose target has been drafted, and not yet replayed."""

    hot: HotKernel
    path: Path
    launches: Sequence[SeenLaunch]
    drafts: Iterable[tuple[Sequence[SeenLaunch], CapturedDraft]] = ()
    obstacles: list[Obstacle] = field(default_factory=list)
    """Of the drafts that have failed."""

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except InfrastructureError:
            raise
        except Exception as raised:
            error = explained(raised)
            self.obstacles.append(Obstacle(problem=error.problem, fix=error.fix))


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

    def begin(self, hot: HotKernel, copied: Sequence[SeenLaunch], surveyed: Sequence[SeenLaunch]) -> PendingTarget:
        """Drafts the kernel's target and starts its compile, so that several kernels compile side by side."""
        path = next(self._free_paths(qualified_name(hot.kernel.name).rpartition("::")[2]))
        self._held_bytes[path] = 0
        pending = PendingTarget(hot, path, [each for each in copied if not each.obstacle])
        if not (captured := pending.launches):
            unseen = Obstacle(problem="its arguments were not seen")
            pending.obstacles.append(next((each.obstacle for each in (*copied, *surveyed) if each.obstacle), unseen))
            return pending
        # A program may read outside its buffers at one size, which no replay repeats, and be sound at another.
        choices = [captured, *([launch] for launch in captured if len(captured) > 1)]
        drafts = self._drafts(product(self._sources(hot, captured[0]), choices), surveyed, pending)
        pending.drafts = chain(list(islice(drafts, 1)), drafts)
        return pending

    def finish(self, pending: PendingTarget) -> HotKernel:
        """Writes the first draft that replays faithfully. Whatever is wrong with one kernel, the others go on."""
        path = pending.path
        for launches, draft in pending.drafts:
            with pending.noting_errors():
                draft = self._faithful(draft, launches[0], path)
                write_atomically(path, (draft.text + self._program_table(path)).encode())
                notes = draft.notes
                if launches is not pending.launches:
                    notes += (f"it has only one of its sizes: {pending.obstacles[0].problem}",)
                return self._described(pending.hot, draft, launches[0], path).replace(notes=notes)
        return pending.hot.replace(state="left_out", obstacle=pending.obstacles[0])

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
        self, ways: Iterable[tuple[Path, Sequence[SeenLaunch]]], surveyed: Sequence[SeenLaunch], pending: PendingTarget
    ) -> Iterator[tuple[Sequence[SeenLaunch], CapturedDraft]]:
        """A draft for each source and choice of launches that has one. Its data stays until the next is asked for."""
        for source, launches in ways:
            with pending.noting_errors():
                yield launches, self._stored_draft(launches, surveyed, source, pending.path)
            self._drop_data(pending.path)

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
