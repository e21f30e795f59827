"""One kernel's statements in a module of PTX."""

import re
from collections.abc import Iterator

from ...records.listing import Instruction
from .sass import Locate

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+))?")
_LABEL = re.compile(r"(\$?[\w$]+):")


def read_ptx(module: str, entry: str, locate: Locate) -> Iterator[Instruction]:
    """Without the declarations of its registers."""
    if not (head := re.search(rf"\.entry\s+{re.escape(entry)}\s*\([^{{]*\{{", module)):
        return
    files = dict(_FILE.findall(module))
    stacks: dict[tuple[str, int], list[tuple[str, int]]] = {}
    frames, label, depth = list[tuple[str, int]](), "", 1
    for line in (" ".join(each.partition("//")[0].split()) for each in module[head.end() :].splitlines()):
        if (depth := depth + line.count("{") - line.count("}")) <= 0:
            return
        if place := _LOCATION.match(line):
            own = files.get(place[1], ""), int(place[2])
            caller = (files.get(place[3], ""), int(place[4])) if place[3] else None
            frames = stacks[own] = [own, *(stacks.get(caller, [caller]) if caller else ())]
        elif named := _LABEL.fullmatch(line):
            label = label if "__tmp" in line or "__func_" in line else named[1]
        elif line.strip("{} ") and not line.startswith(".reg"):
            yield locate(Instruction(text=line.removesuffix(";"), label=label), frames)
            label = ""
