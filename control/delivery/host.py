"""The edits to the user's own launches: all of them, or none and a word on what is theirs to do."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...kernels.target.model import Target
from ...kernels.tiles.model import TileTarget
from ...records.base import Configuration
from ..writes import may_write
from .calls import Call, calls, launch_text
from .draft import Draft
from .following import Follower, UnsureError
from .program import Program
from .sites import Site, definitions, means, sites, translation_units

OPT_IN_BYTES = 48 * 1024  # More dynamic shared memory than this must be asked for.
_LISTED_PLACES = 8


def set_launches(draft: Draft, target: Target, old: Configuration, new: Configuration) -> dict[Path, str]:
    """Returns the text of every file that was read."""
    if not (wanted := list(calls(target))):
        return dict(target.tree.texts)
    if isinstance(target, TileTarget):  # Its values are arguments of the user's call, which is not edited.
        where = f"in your call or in its @{target.compiler}.autotune"
        draft.to_do += (f"Launch {launch_text(target, call, new)}, {where}." for call in wanted)
        return dict(target.tree.texts)
    programs, texts = translation_units(draft.folder, target)
    follower = Follower(target, old, new, draft.settled)
    found = [(call, list(_sites(programs, call))) for call in wanted]
    doubts: dict[str, str] = {}
    for call, places in found:
        for site, is_ours in places:
            try:
                if is_ours:
                    follower.follow(call, site)
                    if means(site, call) is None and follower.would_change(site):
                        raise UnsureError(f"it may launch another kernel called `{call.name}`")
                elif follower.moves(call):
                    raise UnsureError("that file does not include the kernel's")
            except UnsureError as error:
                doubts[draft.place(site.program, site.name)] = error.args[0]
    shared = follower.shared_with_others(programs) if not doubts else ()
    for name, (program, use) in {program.text(use): (program, use) for program, use in shared}.items():
        doubts[draft.place(program, use)] = f"`{name}` has another use there"
    for span in follower.edits:
        if not may_write(draft.folder, span.path):
            program = next(each for each in programs if span.path in each.code)
            doubts[draft.place(program, span)] = "it is not the project's own file"

    unseen = [call for call, places in found if follower.moves(call) and not any(site.launch for site, _ in places)]
    certain = not doubts and not unseen
    if certain:
        draft.edits |= follower.edits
    for call, places in found:
        for position, span, text in follower.defaults(call, programs[0]):
            relied_on = any(len(site.template) <= position for site, _ in places)
            if (certain or not relied_on) and may_write(draft.folder, span.path):
                draft.edits[span] = text
        if certain and follower.moves(call):
            draft.launches.append(launch_text(target, call, new))
        if not certain and (follower.moves(call) or (doubts and not any(map(follower.moves, wanted)))):
            draft.to_do.append(_to_do(target, call, old, new, doubts))
    was, now = (_shared_bytes(target, params) for params in (old, new))
    if now > max(was, OPT_IN_BYTES):
        attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
        draft.to_do.append(f"Before the launch, raise the kernel's {attribute} to at least {now}, or it will fail.")
    return texts


def _shared_bytes(target: Target, params: Configuration) -> int:
    return max((step.shared_bytes for launch in target.launches(params) for step in launch.steps), default=0)


def _sites(programs: Sequence[Program], call: Call) -> Iterator[tuple[Site, bool]]:
    """Each once, and whether it surely means our kernel. A program with its own kernel of that name has none."""
    kernel = call.name
    ours, seen = set(definitions(programs[0], kernel)), set()
    for program in programs:
        own = set(definitions(program, kernel))
        for site in sites(program, kernel) if own & ours or not own else ():
            if site.name not in seen and means(site, call) is not False:
                seen.add(site.name)
                yield site, program is programs[0] or bool(own)


def _to_do(target: Target, call: Call, old: Configuration, new: Configuration, doubts: dict[str, str]) -> str:
    now, was = launch_text(target, call, new), launch_text(target, call, old)
    places = [f"{place} ({why})" for place, why in doubts.items()]
    more = f", and {len(places) - _LISTED_PLACES} more" if len(places) > _LISTED_PLACES else ""
    where = f"See {'; '.join(places[:_LISTED_PLACES])}{more}" if places else "No <<< >>> launch of it was found"
    instead = f", in place of {was}" if was != now else ""
    return f"Launch {now}{instead}. {where}. With the old launch your program may be wrong, or no faster."
