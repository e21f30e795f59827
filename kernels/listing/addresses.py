"""Which of a kernel's buffers each access to global memory touches, found by following its address through the SASS.

A source line may index several arrays, and a helper's line any of them, so the source alone cannot tell.
"""

import io
import re
import struct
from collections.abc import Iterator, Mapping, Sequence

from elftools.elf.elffile import ELFFile

from ...records.device import Passed
from ...records.listing import Instruction
from ..compile.cubin import attributes

_PARAMETER_BANK = 0x0A
_WORD = 4
_REGISTER = re.compile(r"\b(U?R)(\d+)\b")
_CONSTANT = re.compile(r"\bc\[0x0\]\[(0x[0-9a-f]+)\]")
_ADDRESS = re.compile(r"(?<!desc)\[([^\[\]]*)\]$")
_TARGET = re.compile(r"`\((.*?)\)")
_PREDICATE = re.compile(r"!?U?P[T\d]")
_LOADED = "*"  # Before a buffer's name: the register holds a value from it, and no address in it.
_DERIVED = "?"  # The register holds something that was computed from such a value.

Origins = dict[str, frozenset[str]]
"""By register, the buffers that its value may come from."""


def pointer_offsets(cubin: bytes, entry: str, arguments: Sequence[Passed], names: set[str]) -> dict[int, str]:
    """The arguments with those names, by their offsets in the constant bank."""
    info = ELFFile(io.BytesIO(cubin)).get_section_by_name(f".nv.info.{entry}")
    bank = next((payload for key, payload in attributes(info.data() if info else b"") if key == _PARAMETER_BANK), None)
    if bank is None:
        return {}
    start, end, offsets = struct.unpack_from("<IH", bank)[1], 0, dict[int, str]()
    for argument in arguments:
        end += -end % argument.alignment
        offsets |= {start + end + each.offset: each.name for each in argument.members if each.name in names}
        end += argument.size_bytes
    return offsets


def with_buffers(instructions: Sequence[Instruction], pointers: Mapping[int, str]) -> list[Instruction]:
    """An address that may come from several buffers, or from none, gets no name."""
    labels = {label: index for index, each in enumerate(instructions) for label in each.label.split()}
    starts: dict[int, Origins] = {0: {}}
    waiting, named = {0} if instructions else set[int](), list(instructions)
    while waiting:
        waiting.remove(first := min(waiting))
        origins = dict(starts[first])
        for index in range(first, len(instructions)):
            named[index] = _step(instructions[index], origins, pointers)
            following = list(_successors(instructions, index, labels))
            if following == [index + 1] and not instructions[index + 1].label and index + 1 not in starts:
                continue
            waiting.update(each for each in following if _merge(starts, each, origins))
            break
    return named


def _successors(instructions: Sequence[Instruction], index: int, labels: Mapping[str, int]) -> Iterator[int]:
    text, opcode = instructions[index].text, instructions[index].opcode
    is_certain = not text.startswith("@") and "," not in text
    if index + 1 < len(instructions) and not (opcode.partition(".")[0] in ("BRA", "EXIT", "RET") and is_certain):
        yield index + 1
    if opcode.startswith("BRA") and (target := _TARGET.search(text)) and target[1] in labels:
        yield labels[target[1]]
    if opcode.startswith("BRX"):  # A `switch`, whose targets follow it as a note.
        yield from (labels[each] for each in re.findall(r"\.L\w+", text) if each in labels)


def _merge(starts: dict[int, Origins], index: int, origins: Origins) -> bool:
    """Whether that told it anything new."""
    is_new, known = index not in starts, starts.setdefault(index, {})
    wider = {name: own | known.get(name, own) for name, own in origins.items() if not own <= known.get(name, set())}
    known |= wider
    return is_new or bool(wider)


def _step(instruction: Instruction, origins: Origins, pointers: Mapping[int, str]) -> Instruction:
    """Applies it to `origins`, and returns it with its names."""
    opcode = instruction.opcode
    operands = [each.strip() for each in instruction.text.partition(opcode)[2].split(",")]
    has_predicate_result = opcode.startswith(("ATOM", "SHFL", "LOP3")) and _PREDICATE.fullmatch(operands[0])
    operands = operands[1:] if has_predicate_result else operands
    result = _REGISTER.fullmatch(operands[0])
    sources = " ".join(operands[1:] if result else operands)

    def of(text: str) -> frozenset[str]:
        held = (origins.get(match[0], ()) for match in _REGISTER.finditer(text))
        return frozenset().union(*held, filter(None, (pointers.get(int(at, 16)) for at in _CONSTANT.findall(text))))

    read = of(sources)
    addresses = frozenset(each for each in read if not each.startswith(_LOADED))
    awaited = sorted(each.removeprefix(_LOADED) for each in read - addresses)
    for match in _REGISTER.finditer(sources) if awaited else ():  # Later readers no longer wait for the load.
        origins[match[0]] = frozenset(each for each in origins.get(match[0], ()) if not each.startswith(_LOADED))
    array, is_indirect = "", False
    if instruction.space == "global":
        address = next((found[1] for each in reversed(operands) if (found := _ADDRESS.search(each))), "")
        buffers = [each for each in of(address) if not each.startswith((_LOADED, _DERIVED))]
        array, is_indirect = buffers[0] if len(buffers) == 1 else "", _DERIVED in of(address)
    constant = _CONSTANT.search(sources) if "LDC" in opcode else None
    for word in range(_words(opcode)) if result else ():
        assert result is not None
        if instruction.space:
            new = frozenset([_LOADED + array, _DERIVED] if array else ())
        elif constant:
            new = frozenset(filter(None, [pointers.get(int(constant[1], 16) + _WORD * word)]))
        else:
            new = frozenset() if word else addresses  # Only the low word of an address is followed.
        name = f"{result[1]}{int(result[2]) + word}"
        origins[name] = new | origins.get(name, new) if instruction.text.startswith("@") else new
    return instruction.replace(array=array, is_indirect=is_indirect, awaits=awaited[0] if len(awaited) == 1 else "")


def _words(opcode: str) -> int:
    modifiers = set(opcode.split("."))
    return 8 if "256" in modifiers else 4 if "128" in modifiers else 2 if modifiers & {"64", "WIDE", "CS2R"} else 1
