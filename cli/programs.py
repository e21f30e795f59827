"""`mctl tune -- COMMAND` and `mctl init -- COMMAND`: a campaign, run from this terminal."""

import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..control.campaign.runner import ERRORS, CampaignRunner
from ..control.project.file_writes import PendingAction
from ..control.project.project import Project
from ..control.reports.campaign import campaign_markdown
from ..control.task.markdown import printable
from ..records.campaign import Campaign, CampaignRequest
from ..records.errors import KernelError, MctlError
from ..records.task import Status
from ..system.threads import in_background
from . import options as o
from .output import raise_reported, show
from .progress import Progress
from .watch import require_here
from .wiring import open_project


class _Terminal:
    def __init__(self, project: Project, approve: list[str] | None) -> None:
        self._project, self._approve = project, approve
        self._progress: Progress | None = None

    def require(self, action: PendingAction) -> str:
        return require_here(self._project, action, self._approve)[0].by

    def say(self, text: str) -> None:
        with suppress(OSError):
            print(printable(text), file=sys.stderr, flush=True)

    def follow(self, status: Status) -> None:
        if not status.live and self._progress:
            self._progress.close()
            self._progress = None
        elif status.live:
            self._progress = self._progress or Progress(self._project, status.task_id)
            self._progress.show(status)


def request_for(
    command: Sequence[str], build: str | None, kernels: Sequence[str], limits: Mapping[str, float | None]
) -> CampaignRequest:
    given = {name: value for name, value in limits.items() if value is not None}
    own = {"command": command, "folder": str(Path.cwd()), "build": build or None, "kernels": kernels}
    return CampaignRequest.model_validate(own | given)


def run_campaign(request: CampaignRequest, approve: list[str] | None, as_json: bool, folder: Path | None) -> None:
    project = open_project(folder)
    campaign, lock = project.create_campaign(request, o.person())
    stop_on_request(project, campaign.id)
    ended = CampaignRunner(project, campaign, _Terminal(project, approve)).run(lock)
    if ended.profile or not ended.error or as_json:
        show(ended, as_json, campaign_markdown)
    raise_reported(_error_of(ended))


def stop_on_request(project: Project, campaign_id: str) -> None:
    """From now on `mctl stop`, SIGTERM and a terminal that closes all act as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    main = threading.get_ident()
    in_background(lambda: project.wait_for_stop(campaign_id) and signal.pthread_kill(main, signal.SIGINT))


def _error_of(campaign: Campaign) -> MctlError | None:
    if campaign.error:
        return ERRORS[campaign.state](campaign.error.problem, campaign.error.fix)
    if campaign.state == "finished" and campaign.request.tune and not any(e.verdict for e in campaign.kernels):
        return KernelError("no kernel reached a verdict", "see what is said of each kernel above")
    return None
