"""The edits that put a table by shape into a C++ program: each choice as a guarded champion, one behind another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....records.base import Configuration
from ...cpp.project_files import read_project
from ..changes import Patch, text_change
from ..table import GuardedTable, TableEdits
from .card import card_function
from .champion import Champion, InTable, Place, place_of
from .edits import ProgramEdits
from .parameters import finished_patch
from .program import UserProgram


def table_patch(folder: Path, old: Configuration, table: GuardedTable, champions: Sequence[Champion]) -> TableEdits:
    """Reads, and writes nothing. There is a champion for each of the table's choices."""
    target, (card_test, card_lines) = champions[0].target, card_function(table.card)
    files, later, alone = read_project(folder, target.tree), InTable(card_test), list[Patch]()
    added: dict[Place, dict[str, None]] = {}
    launches: dict[Place, str] = {}
    to_do: list[str] = []
    for champion in reversed(champions):
        edits = ProgramEdits(UserProgram(folder, files, target, old, replace(champion, in_table=later)))
        alone.insert(0, finished_patch(edits))
        patch, own = edits.program.patch, {span for span, _ in edits.written.values()}
        for span, new in patch.edits.items():
            if span in own:
                launches[place_of(span)] = new
            elif span.start == span.end:
                added.setdefault(place_of(span), {})[new] = None
            elif new != span.source.text[span.start : span.end] and not alone[0].to_do:
                to_do.append(f"{patch.place(span)}: this has to change for one of the table's configurations alone.")
        if options := [name for name in target.file.options if champion.params[name] != old[name]]:
            to_do.append(f"The table has other flags under `{options[0]}`, and a file is built with one set of them.")
        elif any(edits.program.build.changes()):
            to_do.append("The build's flags would have to change for one of the table's configurations alone.")
        chained = {place_of(site): new for site, (_, new) in edits.written.items()}
        later = InTable(card_test, (*later.names, *edits.names.values()), {**later.launches, **chained})
    patch, sources = edits.program.patch, edits.program.code.files  # pyright: ignore[reportPossiblyUnboundVariable]
    texts = launches | {place: "".join(reversed(own)) for place, own in added.items()}
    patch.edits = {sources[path].between(start, end): new for (path, start, end), new in texts.items()}
    for path in dict.fromkeys(path for path, _, _ in launches):
        patch.include(sources[path], "\n".join(["", f"// {table.remark}", *card_lines]))
    changes = tuple(filter(None, (text_change(path, files.texts[path], new) for path, new in patch.texts().items())))
    whole = Patch(
        folder,
        (*changes, *filter(None, [table.stated_in(target)])),
        tuple(dict.fromkeys((*(line for each in alone for line in each.to_do), *to_do))),
        notes=tuple(dict.fromkeys(note for each in alone for note in each.notes)),
        units=tuple(dict.fromkeys(unit for each in alone for unit in each.units)),
    )

    def check(own: Patch) -> Patch:
        named = tuple(each for each in own.changes if each.path == target.path)
        return replace(own, changes=(*changes, *named), units=whole.units if own is alone[0] else ())

    return TableEdits(whole, tuple(map(check, alone)))
