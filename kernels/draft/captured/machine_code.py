"""Whether the baseline that mctl builds is the machine code that the program ran, and if not, how the two differ."""

import io
import re
import struct
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ....records.build import Build
from ....records.capture import CapturedDraft, SeenLaunch
from ....records.errors import InputError
from ...compile.cubin import attributes, first_error
from ...load.target import read_target
from ...target.model import Target

_REGISTER_COUNT = 0x2F  # An attribute in .nv.info.
_INSTRUCTION_BYTES = 16
_FIRST_ABI_WITH_NOTES = 8
_OLD_SPECIFIC_FLAG = 0x800  # Before that ABI, it marks a build for an architecture such as sm_90a.


@dataclass(frozen=True)
class _Origin:
    arch: str
    virtual: int | None
    """The architecture whose PTX it was made from."""
    release: str | None
    """Of the compiler that turned the PTX into instructions."""
    is_linked: bool = False

    @property
    def flag(self) -> str | None:
        """The -arch that gives such code, unless the card's own does. The driver names `sm_90a` for older PTX too."""
        if self.virtual and self.virtual < int(self.arch.removeprefix("sm_").rstrip("af")):
            return f"-arch=compute_{self.virtual}"
        return None if self.arch[-1].isdigit() else f"-arch={self.arch}"


@dataclass(frozen=True)
class _Code:
    instructions: bytes
    registers: int | None
    origin: _Origin


@dataclass(frozen=True)
class CodeComparison:
    """A code comparison says how a kernel that mctl built stands to the one that the program ran."""

    is_same: bool | None
    """None if the program's code cannot be read."""
    differences: tuple[str, ...] = ()
    has_same_origin: bool = False
    """Whether both come from one compiler and one architecture, so that other flags or code must be the cause."""

    @property
    def sentence(self) -> str:
        if self.is_same is None:
            return "the program's machine code could not be read, so the baseline was not compared with it"
        if self.is_same:
            return "the baseline has the same instructions as the kernel that the program ran"
        return f"the baseline is not the machine code that the program ran: {'; '.join(self.differences)}"


def flags_behind(cubin: bytes) -> list[str]:
    """Those that the cubin itself shows: its architecture, and separable compilation."""
    try:
        origin = _origin(ELFFile(io.BytesIO(cubin)))
    except (ELFError, struct.error):
        return []
    return [*filter(None, [origin.flag]), *(["-rdc=true"] if origin.is_linked else [])]


def compare_code(cubin: bytes, entry: str, launch: SeenLaunch) -> CodeComparison:
    """`entry` is the kernel's name in our cubin."""
    ours = _code(cubin, entry)
    theirs = _code(launch.code.read_bytes(), launch.symbol) if launch.code and launch.code.is_file() else None
    if ours is None or theirs is None:
        return CodeComparison(None)
    if ours.instructions == theirs.instructions:
        return CodeComparison(True, has_same_origin=True)
    causes = [*_causes(ours.origin, theirs.origin)]
    return CodeComparison(False, (*causes, *_effects(ours, theirs)), has_same_origin=not causes)


def closest_draft(
    draft: CapturedDraft, path: Path, launch: SeenLaunch, build: Callable[[Target], Build]
) -> tuple[CapturedDraft, CodeComparison]:
    """The draft with that one of its texts which gives the program's code, or else with the first that compiles.

    `build` compiles a target's baseline. Raises InputError if none of them compiles.
    """
    best: tuple[str, CodeComparison] | None = None
    failure: InputError | None = None
    for text in (draft.text, *draft.alternatives):
        try:
            built = build(read_target(path, tables=tomllib.loads(text)))
        except InputError as error:
            failure = failure or error
            continue
        if built.binary is None:
            problem = f"the baseline does not compile: {first_error(built.log)}"
            failure = failure or InputError(problem, "let your build write a compile_commands.json")
            continue
        comparison = compare_code(built.cubin, built.binary.entry, launch)
        if best is None or comparison.is_same:
            best = text, comparison
        if comparison.is_same or not comparison.has_same_origin:  # No flag makes another compiler's code.
            break
    if best is None:
        assert failure
        raise failure
    return draft.replace(text=best[0], notes=(*draft.notes, best[1].sentence), alternatives=()), best[1]


def _causes(ours: _Origin, theirs: _Origin) -> Iterator[str]:
    if theirs.virtual and ours.virtual and theirs.virtual != ours.virtual:
        yield f"the program's was made from PTX for compute_{theirs.virtual}, and ours for compute_{ours.virtual}"
    elif theirs.flag != ours.flag:
        yield f"the program's was built for {theirs.arch}, and ours for {ours.arch}"
    if theirs.is_linked and not ours.is_linked:
        yield "the program's was built with separable compilation (-rdc), and ours without"
    if theirs.release and ours.release and theirs.release != ours.release:
        yield f"the program's was compiled by release {theirs.release}, and ours by {ours.release}"


def _effects(ours: _Code, theirs: _Code) -> Iterator[str]:
    if theirs.registers and ours.registers and theirs.registers != ours.registers:
        yield f"it has {theirs.registers} registers, and ours {ours.registers}"
    own, other = (len(each.instructions) // _INSTRUCTION_BYTES for each in (ours, theirs))
    yield (
        f"it has {other} instructions, and ours {own}" if own != other else f"both have {own} instructions, but others"
    )


def _code(cubin: bytes, entry: str) -> _Code | None:
    try:
        elf = ELFFile(io.BytesIO(cubin))
        text = elf.get_section_by_name(f".text.{entry}")
        return text and _Code(text.data(), _registers(elf, entry), _origin(elf))
    except (ELFError, struct.error):
        return None


def _data(elf: ELFFile, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section else b""


def _registers(elf: ELFFile, entry: str) -> int | None:
    table = elf.get_section_by_name(".symtab")
    for attribute, payload in attributes(_data(elf, ".nv.info")):
        if attribute == _REGISTER_COUNT and isinstance(table, SymbolTableSection):
            symbol, count = struct.unpack("<II", payload)
            if table.get_symbol(symbol).name == entry:
                return count
    return None


def _origin(elf: ELFFile) -> _Origin:
    flags, tool = elf["e_flags"], _data(elf, ".note.nv.tkinfo").decode("latin-1")
    release = re.search(r"release [\d.]+, V([\d.]+)", tool)
    if elf["e_ident"]["EI_ABIVERSION"] < _FIRST_ABI_WITH_NOTES:
        arch = f"sm_{flags & 0xFF}{'a' if flags & _OLD_SPECIFIC_FLAG else ''}"
        return _Origin(arch, flags >> 16 & 0xFF, release and release[1])
    named, note = re.search(r"-arch[ =](sm_\d+[af]?)", tool), _data(elf, ".note.nv.cuinfo")
    # Three words and "NVIDIA Corp" open the note, and its own version comes before the architecture.
    virtual = struct.unpack_from("<H", note, 26)[0] if note else None
    arch = named[1] if named else f"sm_{flags >> 8 & 0xFF}"
    return _Origin(arch, virtual, release and release[1], is_linked="\0nvlink\0" in tool)
