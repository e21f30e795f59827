"""What a cubin and its compiler's log say about one kernel."""

import hashlib
import io
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Section, SymbolTableSection

from ...records.build import Binary, Parameter, Resources
from ...records.errors import InfrastructureError
from ..cpp.names import has_closure, last_brackets, plain_name, split_list
from .messages import Compiled, Entry

# Attributes in a kernel's .nv.info section.
_SIZED_FORMAT = 4
_MAX_THREADS = 0x05
_PARAMETER, _WIDE_PARAMETER = 0x17, 0x45  # A kernel whose arguments take over 4 kB has the second kind.
_REGISTER_CAP, _NO_CAP = 0x1B, b"\xff\0"
_BY_SYMBOL_NUMBER = (0x0A, 0x0F)  # The bank of the arguments, and the functions that the driver supplies.
_INFO, _ARGUMENTS = ".nv.info.", ".nv.constant0."
_DEVICE_LAUNCHES = (b"LaunchDevice", b"GetParameterBuffer")
_ELF64_SYMBOL, _ELF64_RELA = "<IB3xQQ", "<QIIq"
_SYMBOL_TYPE_MASK, _FUNCTION = 0xF, 2
_CODE_AND_DATA = (".text", ".nv.constant", ".nv.global", ".nv.shared", _INFO)


def with_closures(compiled: Compiled, kernels: Sequence[str]) -> Compiled:
    """No code can name a kernel that is built for a lambda, so it is looked for among those that the source built."""
    if not any(map(has_closure, kernels)):
        return compiled

    def key(name: str) -> str:
        return re.sub(r"\s|\b(\d+)u?l*\b", r"\1", name)

    built: dict[str, Entry] = {}
    for section in ELFFile(io.BytesIO(compiled.cubin or b"")).iter_sections():
        if section.name.startswith(_ARGUMENTS):
            name, types = last_brackets(plain_name(symbol := section.name.removeprefix(_ARGUMENTS)), "(", ")")
            built[key(name)] = Entry(symbol, f"void ({types})")
    pairs = zip(kernels, compiled.entries, strict=True)
    return compiled._replace(entries=tuple(own if own.name else built.get(key(name), own) for name, own in pairs))


def read_binaries(compiled: Compiled, symbols: Sequence[str]) -> list[Binary | None]:
    """One for each entry: None when it is not a kernel of this cubin."""
    elf = ELFFile(io.BytesIO(compiled.cubin or b""))
    sections = {section.name: section for section in elf.iter_sections()}
    lowered = dict(zip(symbols, compiled.symbols, strict=True))
    found = ((entry, sections.get(_INFO + entry.name)) for entry in compiled.entries)
    return [
        info and _binary(entry, info.data(), compiled.log, lowered, _digest(elf, sections, entry.name))
        for entry, info in found
    ]


def _digest(elf: ELFFile, sections: Mapping[str, Section], entry: str) -> str:
    """Of all that can change what the kernel does. Names are left out, and so are kernels that it cannot launch."""
    others = {name.removeprefix(_ARGUMENTS) for name in sections if name.startswith(_ARGUMENTS)} - {entry}
    if (names := sections.get(".strtab")) and any(call in names.data() for call in _DEVICE_LAUNCHES):
        others = {name for name in others if "cuda_device_runtime" in name}
    is_linked = (tools := sections.get(".note.nv.tkinfo")) is not None and b"nvlink" in tools.data()
    parts: list[object] = []
    for name, section in sections.items():
        if not name.removeprefix(".rela").startswith(_CODE_AND_DATA) or name.rpartition(".")[2] in others:
            continue
        if isinstance(section, RelocationSection):  # Two kernels may differ only in which variable they read.
            parts += _relocations(section, elf.get_section(section["sh_link"]), is_linked)
        elif name.startswith(_INFO):
            # A cap on registers acts only through the instructions.
            listed = ((key, _NO_CAP if key == _REGISTER_CAP else value) for key, value in attributes(section.data()))
            parts += (each for each in listed if each[0] not in _BY_SYMBOL_NUMBER)
        else:
            parts.append((section["sh_size"], b"" if section["sh_type"] == "SHT_NOBITS" else section.data().hex()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _relocations(section: Section, table: Section, is_linked: bool) -> Iterator[object]:
    """Cooperative groups bring hundreds, over which pyelftools takes longer than the rest of a trial does."""
    assert isinstance(table, SymbolTableSection)
    symbols = list(struct.iter_unpack(_ELF64_SYMBOL, table.data()))
    for offset, kind, number, addend in struct.iter_unpack(_ELF64_RELA, section.data()):
        name, info, value, size = symbols[number]
        where = (value, size) if size else table.stringtable.get_string(name)
        if is_linked and info & _SYMBOL_TYPE_MASK == _FUNCTION:  # Each starts at 0, and many have one size.
            where = plain_name(table.stringtable.get_string(name))
        yield offset, kind, addend, where


def _binary(entry: Entry, info: bytes, log: str, symbols: dict[str, str], digest: str) -> Binary | None:
    resources = read_resources(log, entry.name)
    if resources is None:
        return None
    sizes: dict[int, int] = {}
    max_threads = None
    for attribute, payload in attributes(info):
        if attribute == _PARAMETER:
            _, ordinal, _, flags = struct.unpack("<IHHI", payload)
            sizes[ordinal] = flags >> 18
        elif attribute == _WIDE_PARAMETER:
            _, ordinal, _, size, _ = struct.unpack("<IHHHH", payload)
            sizes[ordinal] = size
        elif attribute == _MAX_THREADS:
            max_threads = math.prod(struct.unpack("<3I", payload))
    listed = entry.function_type.partition("(")[2].rpartition(")")[0]
    types = split_list(listed) if entry.function_type else [""] * len(sizes)  # PTX has only sizes.
    return Binary(
        entry=entry.name,
        symbols=symbols,
        signature=tuple(Parameter(c_type=each, size_bytes=sizes.get(index)) for index, each in enumerate(types)),
        resources=resources,
        max_threads=max_threads,
        digest=digest,
    )


def as_declared(binary: Binary | None, entry: Entry) -> Binary:
    """A Triton kernel, with its parameters' names, once the cubin is seen to take what the launch will pass."""
    declared = tuple(Parameter(c_type=text, size_bytes=size) for text, size in entry.parameters or ())
    found, expected = (
        [each.size_bytes for each in listed] for listed in (binary.signature if binary else (), declared)
    )
    if binary is None or found != expected:
        problem = f"Triton built `{entry.name}` with parameters of {found} bytes, where {expected} were expected"
        raise InfrastructureError(problem, "use a release of Triton that `mctl doctor` calls tested")
    return binary.replace(signature=declared)


def read_resources(log: str, entry: str) -> Resources | None:
    # The closing quote matters: one kernel's name can be a prefix of another's.
    _, head, rest = log.partition(f"Compiling entry function '{entry}'")
    block = re.split("Compiling entry function|^nvlink ", rest, maxsplit=1, flags=re.MULTILINE)[0]
    if not head or not (registers := re.search(r"Used (\d+) registers", block)):
        return None

    def total(what: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) bytes {what}", block)))

    # The block also lists the device functions that the kernel calls, whose spills are its own.
    found = Resources(
        registers=int(registers[1]),
        spill_bytes=total("spill stores") + total("spill loads"),
        stack_bytes=total("stack frame"),
        shared_bytes=total("smem"),
    )
    # With separable compilation, only the linker knows what the functions that it calls add.
    if linked := re.search(rf"'{re.escape(entry)}':\nnvlink .* used (\d+) registers.* (\d+) bytes smem", log):
        reserved = 1024 if re.search(r"' for 'sm_(9\d|\d{3})", log) else 0  # From sm_90 on, the linker counts it.
        shared = max(found.shared_bytes, int(linked[2]) - reserved)
        return found.replace(registers=int(linked[1]), shared_bytes=shared)
    return found


def first_error(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    return next((line for line in lines if re.search(r"\b(error|fatal)\b", line)), lines[0] if lines else "")[:500]


def blames_the_code(error: str) -> bool:
    """Whether a compiler's error is about the code or the options, and so is certain to come again."""
    diagnosed = r"\(\d+\): (catastrophic )?error|^ptxas\b.*\berror|unrecognized option|invalid argument for"
    accident = r"internal|out of memory|memory allocation|bad_alloc|(cannot|could not) open|no space|signal|killed"
    return bool(re.search(diagnosed, error)) and not re.search(accident, error, re.IGNORECASE)


def attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + 4 <= len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, offset)
        offset += 4
        if form == _SIZED_FORMAT:
            yield attribute, info[offset : offset + size]
            offset += size
        else:
            yield attribute, size.to_bytes(2, "little")
