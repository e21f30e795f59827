"""One kernel's SASS, as NVIDIA's nvdisasm prints it."""

import io
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence

from elftools.elf.elffile import ELFFile

from ...records.errors import InfrastructureError
from ...records.listing import Instruction, Operation, Space
from ...system.cuda_tools import find_cuda_tool, in_nvdisasm_wheel, in_toolkits, on_path
from ...system.run import capture
from ...system.scratch import Scratch
from ..pathfinder import by_pathfinder

DISASSEMBLY_SECONDS = 60.0
_INSTALL = "pip install --upgrade nvidia-cuda-nvdisasm"
_FRAME = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")
_LABEL = re.compile(r"(\.L\w+|\$\S+):")
_ACCESSES: dict[str, tuple[Space, Operation]] = {
    "LDG": ("global", "load"),
    "LDGSTS": ("global", "load"),
    "LD": ("global", "load"),
    "STG": ("global", "store"),
    "ST": ("global", "store"),
    "ATOMG": ("global", "atomic"),
    "ATOM": ("global", "atomic"),
    "RED": ("global", "atomic"),
    "REDG": ("global", "atomic"),
    "LDS": ("shared", "load"),
    "LDSM": ("shared", "load"),
    "STS": ("shared", "store"),
    "STSM": ("shared", "store"),
    "ATOMS": ("shared", "atomic"),
    "LDL": ("local", "load"),
    "STL": ("local", "store"),
}

Frames = Sequence[tuple[str, int]]
"""The files and lines that an instruction comes from, the innermost first."""
Locate = Callable[[Instruction, Frames], Instruction]
"""Gives an instruction its place among the user's own files."""


def disassemble(cubin: bytes, entry: str, locate: Locate) -> list[Instruction]:
    """Without the padding at its end. Raises InfrastructureError."""
    instructions = list(read_sass(_printed(cubin, entry), entry, locate))
    while instructions and instructions[-1].opcode == "NOP":
        instructions.pop()
    return instructions


def _printed(cubin: bytes, entry: str) -> str:
    """An older nvdisasm may not know a newer toolkit's cubin, so each that is installed gets its turn."""
    try:
        symbols = ELFFile(io.BytesIO(cubin)).get_section_by_name(".symtab")
        index = next(number for number, each in enumerate(symbols.iter_symbols()) if each.name == entry)  # pyright: ignore
    except Exception:  # pyelftools has several errors for what is no ELF file.
        raise InfrastructureError(f"the build holds no machine code of {entry}", "build it again") from None
    scratch, problem = Scratch(), "nvdisasm was not found"
    try:
        (path := scratch.path / "kernel.cubin").write_bytes(cubin)
        for program in find_cuda_tool("nvdisasm", [in_nvdisasm_wheel, on_path, in_toolkits, by_pathfinder]):
            command = (str(program), "--print-code", "--print-line-info-inline", "-fun", str(index), str(path))
            if (done := capture(command, DISASSEMBLY_SECONDS)).returncode == 0:
                return done.stdout.decode(errors="replace")
            problem = f"nvdisasm cannot read the cubin: {done.stderr.decode(errors='replace').strip()[:200]}"
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = f"nvdisasm did not finish: {error}"
    finally:
        scratch.remove()
    raise InfrastructureError(problem, _INSTALL)


def read_sass(text: str, entry: str, locate: Locate) -> Iterator[Instruction]:
    """The functions that a kernel calls lie in its own section, so they are among its instructions."""
    frames, is_used, label = list[tuple[str, int]](), False, ""
    for line in text.partition(f"\n.text.{entry}:")[2].partition("\n//-----")[0].splitlines():
        if frame := _FRAME.match(line):
            frames, is_used = [*([] if is_used else frames), (frame[1], int(frame[2]))], False
        elif named := _LABEL.match(line):
            label = f"{label} {named[1]}".strip()
            frames = [] if named[1].startswith("$") else frames
        elif found := _INSTRUCTION.match(line):
            instruction = Instruction(text=" ".join(found[2].split()), offset=int(found[1], 16), label=label)
            space, operation = _ACCESSES.get(instruction.opcode.partition(".")[0], (None, None))
            yield locate(instruction.replace(space=space, operation=operation), frames)
            is_used, label = True, ""
