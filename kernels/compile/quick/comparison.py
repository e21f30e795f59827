"""Whether a quick build is the machine code of the real one."""

import io
import struct

from elftools.elf.elffile import ELFFile

from ....records.build import Build

# An instruction has two words. The first holds its operation, its registers, and a number or the place of a constant.
_OPERATION_MASK, _MOVE_NUMBER, _LOAD_CONSTANT = 0xFFF, 0x802, 0xB82
_RESULT_SHIFT, _INDEX_SHIFT, _REGISTER_MASK = 16, 24, 0xFF
_BANK_SHIFT, _BANK_MASK = 54, 0x1F
_OFFSET_BITS, _NUMBER_BITS = (1 << _BANK_SHIFT) - (1 << 37), (1 << 64) - (1 << 32)
_ADDRESS_BANK = 4  # It lists the addresses of the file's variables, strings and functions, also for other kernels.


def difference(quick: Build, real: Build) -> str | None:
    """Both have succeeded. Only an address may stand at another place in the table of addresses."""
    for ours, theirs in zip((quick.binary, *quick.others), (real.binary, *real.others), strict=True):
        assert ours and theirs
        if ours.digest == theirs.digest:
            continue
        if [each.size_bytes for each in ours.signature] != [each.size_bytes for each in theirs.signature]:
            return "its parameters have other sizes"
        if (ours.resources, ours.max_threads) != (theirs.resources, theirs.max_threads):
            return "it needs other registers or memory"
        instructions = _instructions(quick.cubin, ours.entry)
        if instructions is None or instructions != _instructions(real.cubin, theirs.entry):
            return "it has other instructions"
    return None


def _instructions(cubin: bytes, entry: str) -> list[tuple[int, int]] | None:
    section = ELFFile(io.BytesIO(cubin)).get_section_by_name(f".text.{entry}")
    if section is None:
        return None
    instructions: list[tuple[int, int]] = []
    moves: dict[int, int] = {}  # By register: the latest instruction that put a number in it.
    for first, second in struct.iter_unpack("<QQ", section.data()):
        operation, reads_address = first & _OPERATION_MASK, first >> _BANK_SHIFT & _BANK_MASK == _ADDRESS_BANK
        if operation == _MOVE_NUMBER:
            moves[first >> _RESULT_SHIFT & _REGISTER_MASK] = len(instructions)
        elif reads_address:
            # A call of `printf` or `assert` has its place in the table in a register.
            if operation == _LOAD_CONSTANT and (move := moves.get(first >> _INDEX_SHIFT & _REGISTER_MASK)) is not None:
                instructions[move] = instructions[move][0] & ~_NUMBER_BITS, instructions[move][1]
            first &= ~_OFFSET_BITS
        instructions.append((first, second))
    return instructions
