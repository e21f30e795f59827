"""A candidate's listing: its instructions, each with its line of the user's source and its array."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path, PurePath

from ...records.build import Build, CompileJob
from ...records.device import Candidate
from ...records.errors import InfrastructureError
from ...records.listing import Instruction, Listing
from ..compile.cubin import first_error
from ..cpp.source import is_open_code
from ..target.model import Target
from .addresses import pointer_offsets, with_buffers
from .arrays import with_arrays
from .ptx import read_ptx
from .sass import Frames, Locate, disassemble

_LINE_CHARACTERS = 160
_LONG = 1500  # Instructions. Beyond it, matching the commonest opcodes too would take seconds.
_NO_LINES = "The compiler gave no lines of your source."


def with_lines(job: CompileJob) -> CompileJob:
    """The same job, with its PTX and its lines kept. Triton always keeps its lines."""
    is_asked = job.calls or {"-lineinfo", "--generate-line-info"} & set(job.options)
    return job.replace(keep_ptx=True, options=job.options if is_asked else (*job.options, "-lineinfo"))


def sass_listing(target: Target, candidate: Candidate, kernel: int, lined: Build) -> Listing:
    """Of the code that runs. `lined` is its build `with_lines`, and `kernel` is a place among its binaries."""
    binary, locate = candidate.binaries[kernel], _locator(target)
    twin = (lined.binary, *lined.others)[kernel] if lined.binary else None
    try:
        if twin and twin.digest == binary.digest:
            instructions = disassemble(lined.cubin, twin.entry, locate)
        else:
            instructions = disassemble(candidate.cubin, binary.entry, locate)
            instructions = _aligned(instructions, disassemble(lined.cubin, twin.entry, locate) if twin else ())
    except InfrastructureError as error:
        return Listing(note=f"No machine code: {error.problem}. Fix: {error.fix}")
    steps = candidate.launches[target.profiled_case].steps if candidate.launches else ()
    pointers = [
        pointer_offsets(candidate.cubin, binary.entry, step.arguments, _buffer_names(target, candidate))
        for step in steps
        if step.kernel == kernel
    ]
    if pointers and all(each == pointers[0] for each in pointers):
        instructions = with_buffers(instructions, pointers[0])
    if target.language == "cuda":
        instructions = with_arrays(instructions, {name: target.tree.texts[path] for path, name in _files(target)})
    return _listing(target, instructions, lined)


def ptx_listing(target: Target, kernel: int, lined: Build) -> Listing:
    entry = (lined.binary, *lined.others)[kernel].entry if lined.binary else ""  # pyright: ignore
    if not (instructions := list(read_ptx(lined.ptx, entry, _locator(target)))):
        return Listing(note=f"No PTX: {first_error(lined.log) if lined.status != 'ok' else 'the compiler kept none'}.")
    return _listing(target, instructions, lined)


def _buffer_names(target: Target, candidate: Candidate) -> set[str]:
    steps = candidate.launches[target.profiled_case].steps
    own = (each.name for step in steps for each in (*step.scratch, *step.pointers))
    return {*own, *(each.name for each in target.cases[target.profiled_case].buffers)}


def _files(target: Target) -> list[tuple[Path, str]]:
    """Each with the name that a listing gives it. A listing goes to a model."""
    paths = [path for path in target.tree.texts if is_open_code(path)]
    names = [path.name for path in paths]
    return [(path, path.name if names.count(path.name) == 1 else "/".join(path.parts[-2:])) for path in paths]


def _locator(target: Target) -> Locate:
    """A cubin names the private copy that was compiled, which may have been that of another folder."""
    files = _files(target)

    @cache
    def own_name(compiled: str) -> str:
        return next((name for _, name in files if PurePath(compiled).match(name.replace("[", "[[]"))), "")

    def locate(instruction: Instruction, frames: Frames) -> Instruction:
        own = [(name, line) for path, line in frames if line and path and (name := own_name(path))]
        if not own:
            return instruction
        (file, line), *callers = own
        return instruction.replace(file=file, line=line, called_at=tuple(dict.fromkeys(each for _, each in callers)))

    return locate


def _aligned(ran: Sequence[Instruction], lined: Sequence[Instruction]) -> list[Instruction]:
    """Where lines change the code a little, as with compiler controls, instructions are matched by their opcodes."""
    matcher = SequenceMatcher(
        None, [each.opcode for each in ran], [each.opcode for each in lined], autojunk=len(ran) > _LONG
    )
    aligned = list(ran)
    for start, other, size in matcher.get_matching_blocks():
        for index, twin in enumerate(lined[other : other + size], start):
            aligned[index] = ran[index].replace(file=twin.file, line=twin.line, called_at=twin.called_at)
    return aligned


def _listing(target: Target, instructions: Iterable[Instruction], lined: Build) -> Listing:
    instructions = tuple(instructions)
    texts = {name: target.tree.texts[path].split("\n") for path, name in _files(target)}
    source = {
        each.place: texts[each.file][each.line - 1].strip()[:_LINE_CHARACTERS]
        for each in instructions
        if 0 < each.line <= len(texts.get(each.file, ()))
    }
    why = (
        _NO_LINES if lined.status == "ok" else f"It did not compile with its lines ({lined.status.replace('_', ' ')})."
    )
    return Listing(instructions=instructions, source=source, note="" if source else why)
