"""What has changed in the project's campaigns, read from the ledger."""

from dataclasses import dataclass

from ...control.project.project import Project
from ...records.campaign import Campaign

_WATCHED_AT_FIRST = 20


@dataclass(frozen=True)
class CampaignChange:
    """A change is a campaign as it is now, beside what it was at the last read."""

    before: Campaign | None
    """None for one that is new."""
    now: Campaign


class CampaignReader:
    """A campaign reader watches each campaign until it has ended. It blocks, so it is called off the event loop."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._known: set[str] | None = None
        self.live: dict[str, Campaign] = {}
        self.task_ids: set[str] = set()
        """Of the tasks that campaigns have started, until `ended` is told of each."""
        self._ended: set[str] = set()

    def ended(self, task_id: str) -> None:
        self._ended.add(task_id)

    def read(self) -> tuple[CampaignChange, ...]:
        ids = self._project.campaign_ids()
        if self._known is None:
            earlier = map(self._project.campaign, ids[:_WATCHED_AT_FIRST])
            self._known, self.live = set(ids), {each.id: each for each in earlier if each.live}
            self._ended = {
                task_id for each in self.live.values() for task_id in each.task_ids if task_id != each.tuning
            }
        watched = [*self.live, *(each for each in reversed(ids) if each not in self._known)]
        changes = [CampaignChange(self.live.get(each), self._project.campaign(each)) for each in watched]
        self._known = set(ids)
        self.live = {each.now.id: each.now for each in changes if each.now.live}
        self.task_ids |= {task_id for each in changes for task_id in each.now.task_ids}
        self.task_ids -= self._ended
        return tuple(each for each in changes if each.before != each.now)
