"""The draft of one kernel from a run: the choice of its source, its launch site and its launches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ....records.capture import CapturedDraft, SeenLaunch
from ...cpp.binding import Usage
from ...cpp.project_files import Neighbours
from ...cpp.source import absolute
from ...languages.cuda.call_paths import Route
from ...languages.cuda.launch_sites import LaunchSite
from ...languages.cuda.reachable import Reach
from ...languages.cuda.repository import HEADERS, Repository
from ..compiled import template_value
from ..compose import MAX_ENTRIES, Subject
from .asking import Rebuild
from .instance import Instance, instance_of
from .memory import sharing
from .reading import Reading
from .text import DraftText

_MOST_SITES = 8
_MOST_ROUTES = 3
_MOST_WITNESSES = 64  # Of the launches that were only surveyed, those that took the most time.

_Place = tuple[LaunchSite, Route] | None


def draft_captured(
    captured: Sequence[SeenLaunch],
    surveyed: Sequence[SeenLaunch],
    source: Path,
    project: Path,
    path: Path,
    ask: Rebuild | None,
) -> CapturedDraft:
    """The target file at `path`, for the kernel that `source` defines. Raises InputError, which says why there is none.

    Of several instances of a template, it is for the one whose captured launch took the most time.
    """
    captured = sorted(captured, key=lambda each: -each.time_ms)
    instance = instance_of(captured[0].symbol)
    subject, other = _subjects(instance, absolute(source), absolute(project))
    own = [each for each in captured if each.symbol == captured[0].symbol]
    keys = {each.key for each in own}
    rest = (each for each in surveyed if each.symbol == own[0].symbol and each.key not in keys)
    witnesses = sorted((each for each in rest if each.parameters), key=lambda each: -each.time_ms)[:_MOST_WITNESSES]
    reading = _Chooser(subject, instance).reading(own, witnesses)
    if left_out := len(captured) - reading.facts.captured:
        what = "template arguments, launch site or null pointers"
        reading.notes.append(f"{left_out} of {len(captured)} captured launches had other {what}, and were left out")
    reading.settle(ask)
    return DraftText(reading, instance, absolute(path)).draft(subject, other)


def _subjects(instance: Instance, source: Path, project: Path) -> tuple[Subject, Subject | None]:
    """A header that stands by itself compiles faster than the file that includes it, the second choice."""
    neighbours = Neighbours([project], MAX_ENTRIES)
    repository = Repository(neighbours)

    def read(path: Path) -> Subject:
        unit, recipe, include = repository.read(path)
        kernel = instance.definition(unit)
        return Subject(unit, kernel, tuple(repository.sites(kernel, unit)), include, recipe.built)

    own = read(source)
    callers = [each.unit.tree.main for each in own.sites if source in each.unit.expanded.texts]
    if source.suffix in HEADERS:
        callers += neighbours.mentioning(source.name)
    if instance.has_lambda:  # Only the file that holds the lambda builds this instance.
        holders = [set(neighbours.mentioning(name)) for name in instance.enclosing_names]
        callers = sorted({*callers, *(each for found in holders for each in found)})
        callers.sort(key=lambda path: -sum(path in found for found in holders))
        callers = callers if source.suffix in HEADERS else []
    for path in (each for each in dict.fromkeys(callers) if each != source and each.suffix not in HEADERS):
        unit, recipe, include = repository.read(path)
        if source in unit.expanded.texts:
            tree, names = own.unit.tree, Reach(own.kernel, own.unit).names
            is_alike = all(own.unit.macros.get(name) == each for name, each in unit.macros.items() if name in names)
            stands_alone = (tree.foreign or len(tree.texts) > 1) and not instance.has_lambda
            if stands_alone and is_alike and not Reach(own.kernel, own.unit).undefined:
                return own, replace(own, unit=unit, include=include, built=recipe.built)
            return read(path), None
    return own, None


class _Chooser:
    """Finds the launch site that made a kernel's launches."""

    def __init__(self, subject: Subject, instance: Instance) -> None:
        self.subject, self.instance = subject, instance
        self.reach, self.usage = Reach(subject.kernel, subject.unit), Usage(subject.unit.tree)

    def reading(self, captured: list[SeenLaunch], witnesses: list[SeenLaunch]) -> Reading:
        places = list(self._places()) or [None]
        alone = {index: self._read(place, captured[:1]) for index, place in enumerate(places)}
        best = min(alone, key=lambda index: _doubts(alone[index]))
        place, slots = places[best], alone[best].slots

        def is_alike(seen: SeenLaunch) -> bool:
            same_nulls = [each is None for each in sharing(slots, seen)] == [
                e is None for e in sharing(slots, captured[0])
            ]
            return (
                same_nulls
                and seen.cooperative == captured[0].cooperative
                and [*map(len, seen.parameters)] == [*map(len, captured[0].parameters)]
            )

        captured, witnesses = list(filter(is_alike, captured)), list(filter(is_alike, witnesses))
        whole = self._read(place, captured, witnesses)
        others = [each for each in places if each and place and each[0].call != place[0].call]
        if not others or _doubts(whole) <= _doubts(alone[best]):
            return whole

        def is_from_here(seen: SeenLaunch) -> bool:
            return _doubts(self._read(place, [seen])) <= min(_doubts(self._read(each, [seen])) for each in others)

        return self._read(place, list(filter(is_from_here, captured)), list(filter(is_from_here, witnesses)))

    def _read(self, place: _Place, captured: Sequence[SeenLaunch], witnesses: Sequence[SeenLaunch] = ()) -> Reading:
        return Reading(self.reach, self.usage, self.instance, place, [*captured, *witnesses], len(captured))

    def _places(self) -> Iterator[_Place]:
        sites = [each for each in self.subject.sites if self._may_launch(each)]
        for site in ([each for each in sites if each.is_reached] or sites)[:_MOST_SITES]:
            routes = {id(each.route): each.route for each in site.arrivals}
            yield from ((site, route) for route in list(routes.values())[:_MOST_ROUTES])

    def _may_launch(self, site: LaunchSite) -> bool:
        """False where the source gives the template other numbers than the symbol has."""
        pairs = zip(site.template_arguments, map(template_value, self.instance.template), strict=False)
        return all(ran is None or {ran, None} & {*site.values(node)} for node, ran in pairs)


def _doubts(reading: Reading) -> tuple[bool, int]:
    """Whether the conditions round the site rule a launch out, and how many numbers the site leaves unexplained."""
    host = reading.host
    guard = reading.facts.values(host.scope().reaches(host.site.call)) if host else []
    return any(each is not None and not each for each in guard), len(reading.open) + reading.overruled
