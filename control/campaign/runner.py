"""The steps of a campaign, from its question to its handoff."""

import shlex
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from ...kernels.capture.observer import Observer, Program
from ...kernels.draft.captured.asking import LimitedRebuild
from ...kernels.gpu.lock import gpu_lock
from ...records.base import CAMPAIGNS_FOLDER
from ...records.campaign import Campaign, CampaignState, HotKernel
from ...records.capture import Observation, SeenLaunch
from ...records.errors import InfrastructureError, InputError, KernelError, MctlError, NotApprovedError
from ...records.proof import UserProgram
from ...records.task import Obstacle
from ...system.error_log import explained
from ...system.locks import release
from ...system.quotes import quoted
from ...system.run import run
from ...system.scratch import Scratch
from ...system.signals import uninterrupted
from ..project.file_writes import PendingAction
from ..project.program_profile import error_of_run
from ..project.project import Project
from ..project.replay import Replayer
from ..proof.build_line import with_build
from ..proof.scratch import ScratchProgram
from ..reports.campaign import headline_of
from ..reports.program import short_name
from .choice import hot_kernels, launches_of, launches_to_capture
from .proving import proven_patch
from .question import question_for
from .targets import TargetWriter, remove_if_empty
from .tasks import TaskFollower, tuned_in_turn

ERRORS: Mapping[CampaignState, type[MctlError]] = {
    "refused": InputError,
    "denied": NotApprovedError,
    "blocked": InfrastructureError,
    "failed": MctlError,
}
_OWN_OPTIONS = ("--kernel", "--build", "--approve", "--trials", "--minutes", "--json")


class FrontEnd(TaskFollower, Protocol):
    """A front end puts a campaign's question to the user, and may show its progress."""

    def require(self, action: PendingAction) -> str:
        """Returns who approved. Raises NotApprovedError."""
        ...

    def say(self, text: str) -> None: ...


class CampaignRunner:
    """A campaign runner takes one campaign to its end. It must run on the main thread, where Ctrl-C stops it."""

    def __init__(self, project: Project, campaign: Campaign, front_end: FrontEnd) -> None:
        self._project, self._campaign, self._front_end = project, campaign, front_end
        self._request = request = campaign.request
        self._asked = UserProgram(command=request.command, folder=Path(request.folder), build=request.build)
        self._folder = project.folder / CAMPAIGNS_FOLDER / campaign.id if request.tune else project.folder
        self._limit_s = 60 * project.settings.budget.minutes
        self._started = time.monotonic()

    def run(self, lock: int) -> Campaign:
        """Whatever goes wrong is in the result."""
        state: CampaignState = "finished"
        error: MctlError | None = None
        try:
            with ExitStack() as stack:
                self._steps(stack)
        except KeyboardInterrupt:
            state = "stopped"
        except Exception as raised:
            error = explained(raised)
            state = next(name for name, kind in ERRORS.items() if isinstance(error, kind))
        with uninterrupted():
            try:
                ended = self._campaign.replace(state=state, error=error and _obstacle(error))
                self._save(ended.replace(activity="", headline=headline_of(ended)))
            finally:
                release(lock)
        return self._campaign

    def _steps(self, stack: ExitStack) -> None:
        replayer = stack.enter_context(closing(Replayer(self._project)))
        self._card = replayer.card().uuid
        stack.callback((scratch := Scratch()).remove)
        self._observer = Observer(scratch.path)
        program, is_missing = self._with_build(), not self._is_found()
        if is_missing and not self._request.build:
            fix = "name a program on the PATH, or its path, such as ./app. For a shell's syntax, use sh -c '...'"
            raise InputError(f"`{program.command[0]}` was not found, or is not executable", fix)
        self._save(self._campaign.replace(state="awaiting_approval", activity="waiting for approval"))
        question = question_for(self._request, program, self._folder, self._limit_s, is_missing)
        approver = self._front_end.require(PendingAction(question, self._campaign.id))
        self._started = time.monotonic()
        self._save(self._campaign.replace(state="running"))
        if is_missing:
            self._build()
        survey = self._survey()
        if self._request.profile_only:
            return
        self._write_targets(survey, program, replayer)
        stack.close()  # The tasks need the GPU's memory and the disk.
        if self._request.tune:
            by = f"{approver}, for campaign {self._campaign.id}"
            tuned_in_turn(self._project, self._campaign, by, self._front_end, self._update)
            self._prove(program)

    def _with_build(self) -> UserProgram:
        """Without a build line there is no proof, and tuning is still worthwhile."""
        try:
            return with_build(self._project.folder, self._asked)
        except InputError as error:
            if self._request.build:
                raise
            if self._request.tune:
                self._front_end.say(f"A patch cannot be proven, since {error.problem}: {error.fix}.")
            return self._asked

    def _is_found(self) -> bool:
        first = self._asked.command[0]
        return bool(shutil.which(self._asked.folder / first if "/" in first else first))

    def _build(self) -> None:
        with self._in_program("Building the program, which does not exist yet."):
            status, output = run(["sh", "-c", self._request.build or ""], self._limit_s, folder=self._asked.folder)
        if status != 0 or not self._is_found():
            how = f"did not make {self._asked.command[0]}" if status == 0 else "failed" if status else "took too long"
            raise KernelError(f"the build {how}: {quoted(output[-600:].strip())}", "check that it works by hand")

    def _survey(self) -> Observation:
        with self._in_program(f"Running {shlex.join(self._asked.command)}, to time its kernels."), gpu_lock(self._card):
            survey = self._observer.survey(self._watched(quiet=False), self._project.folder)
        self._save(self._campaign.replace(profile=survey.profile))
        _require_whole_run(survey)
        kernels = hot_kernels(survey.profile, self._request.kernels, survey.launches)
        self._save(self._campaign.replace(kernels=tuple(kernels)))
        return survey

    def _capture(self, survey: Observation, sizes: Sequence[SeenLaunch], most_bytes: int) -> list[SeenLaunch]:
        """One launch of each size, with the count and the time of all that it stands for."""
        if not sizes:
            return []
        seen = {(each.symbol, each.key): each for each in survey.launches}
        wanted = [seen[each.symbol, each.key] for each in sizes]
        with self._in_program("Running it again, to copy their arguments."), gpu_lock(self._card):
            copies = self._observer.capture(self._watched(quiet=True), self._project.folder, wanted, most_bytes)
        if copies.profile.ending == "interrupted":
            raise KeyboardInterrupt
        pairs = zip(copies.launches, sizes, strict=True)
        return [copy.replace(count=size.count, time_ms=size.time_ms) for copy, size in pairs]

    def _write_targets(self, survey: Observation, program: UserProgram, replayer: Replayer) -> None:
        chosen = [each for each in self._campaign.kernels if each.state == "chosen"]
        surveyed = [launches_of(each.kernel, survey.launches) for each in chosen]
        room_bytes = self._request.data_mib * 2**20
        copies = self._capture(survey, launches_to_capture(surveyed, room_bytes), room_bytes)
        self._folder.mkdir(parents=True, exist_ok=True)
        with closing(ScratchProgram(self._project.folder, program, self._limit_s)) as scratch:

            def rebuild(texts: Mapping[Path, bytes]) -> Sequence[SeenLaunch]:
                with self._in_program("Building and running it with another value, to see how its launch follows."):
                    return scratch.rebuild(texts)

            ask = LimitedRebuild(rebuild, survey.profile.seconds) if program.build else None
            folders = self._project.folder, self._folder
            with closing(TargetWriter(*folders, self._asked, replayer, ask, room_bytes)) as writer:
                begun = []
                for hot, seen in zip(chosen, surveyed, strict=True):
                    self._say(f"Writing a target for {short_name(hot.kernel)}.")
                    begun.append(writer.begin(hot, launches_of(hot.kernel, copies), seen))
                for pending in begun:
                    self._say(f"Replaying {short_name(pending.hot.kernel)}.")
                    self._update(writer.finish(pending))
        if not any(each.target for each in self._campaign.kernels):
            if self._request.tune:
                remove_if_empty(self._folder)
            hottest = next((each for each in self._campaign.kernels if each.kernel.sources), self._campaign.kernels[0])
            why = hottest.obstacle or Obstacle(problem="")
            raise KernelError(f"no kernel has a target. For {short_name(hottest.kernel)}, {why.problem}", why.fix)

    def _prove(self, approved: UserProgram) -> None:
        """The greatest saving goes first, since a later patch that clashes with it is left out."""
        winners = {each.task_id: each for each in self._campaign.kernels if each.task_id and each.speedup}
        if not winners:
            return
        task_ids = sorted(winners, key=lambda task_id: -_saved_ms(winners[task_id]))
        found = proven_patch(self._project, task_ids, approved, self._say)
        for task_id, hot in winners.items():
            why = found.left_out.get(task_id)
            self._update(hot.replace(obstacle=Obstacle(problem=why)) if why else hot.replace(in_patch=True))
        campaign = self._campaign.replace(proof=found.proof, unproven=found.unproven, diff=found.diff)
        self._save(campaign.replace(program_seconds=campaign.program_seconds + found.program_seconds))

    def _watched(self, quiet: bool) -> Program:
        return Program(self._asked.command, self._asked.folder, self._limit_s, quiet=quiet)

    @contextmanager
    def _in_program(self, activity: str) -> Iterator[None]:
        self._say(activity)
        started = time.monotonic()
        try:
            yield
        finally:
            spent = self._campaign.program_seconds + time.monotonic() - started
            self._campaign = self._campaign.replace(program_seconds=spent)

    def _say(self, activity: str) -> None:
        self._save(self._campaign.replace(activity=activity))
        self._front_end.say(activity)

    def _update(self, hot: HotKernel) -> None:
        kernels = tuple(hot if each.kernel == hot.kernel else each for each in self._campaign.kernels)
        activity = f"Tuning {short_name(hot.kernel)}." if hot.state == "tuning" else self._campaign.activity
        self._save(self._campaign.replace(kernels=kernels, activity=activity))

    def _save(self, campaign: Campaign) -> None:
        self._campaign = campaign.replace(seconds=time.monotonic() - self._started)
        self._project.save_campaign(self._campaign)


def _require_whole_run(survey: Observation) -> None:
    if survey.profile.ending == "interrupted":
        raise KeyboardInterrupt
    if error := error_of_run(survey.profile, "`minutes` under [budget] in mctl.toml"):
        if misplaced := [word for word in survey.profile.command if word in _OWN_OPTIONS]:
            error.fix += f". If {misplaced[0]} is meant for mctl, put it before the `--`"
        raise error


def _saved_ms(hot: HotKernel) -> float:
    return hot.kernel.time_ms * (1 - 1 / hot.speedup.estimate) if hot.speedup else 0.0


def _obstacle(error: MctlError) -> Obstacle:
    return Obstacle(problem=error.problem, fix=error.fix)
