"""How a CUDA source is built: with which compiler, headers and flags."""

from pathlib import Path

from ....records.errors import InputError
from ...buildfiles import compile_commands, generated, inherited_flags, pytorch
from ...buildfiles.compile_commands import InheritedFlags
from ...buildfiles.inherited_flags import BuildFileCache
from ...compile.flags import NVCC_ONLY, VIRTUAL_ARCH, is_relocatable, split_flags
from ...cpp.host_code import c_library_macro, host_code
from ...cpp.source import SourceTree, absolute
from ...target.recipe import Recipe, include_folders, source_of
from ...target.schema import TargetFile
from ...user_config import machine_include
from .features import launching_function, specific_to


def read_recipe(path: Path, file: TargetFile, builds: BuildFileCache | None = None) -> Recipe:
    source = source_of(path, file, "*.cu*")
    built = _inherited(path, file, absolute(source), builds or BuildFileCache())
    recipe = _recipe(path, file, source, built)
    if file.compile_commands is not False and pytorch.lacks_headers(recipe.tree.foreign, recipe.tree.system):
        recipe = _recipe(path, file, source, built := pytorch.completed(built, absolute(source)))
    if built.unread and "flags" not in file.model_fields_set:
        fix = "list the further flags that your build compiles it with, or write `flags = []` if there are none"
        raise InputError.at(path, "flags", f"missing, and {built.unread} ({built.file})", fix)
    return recipe


def _recipe(path: Path, file: TargetFile, source: Path, built: InheritedFlags) -> Recipe:
    folders = {f"include[{index}]": folder for index, folder in enumerate(file.include)}
    flags: list[str] = []
    defined: dict[str, str] = {}
    # `a` and `f` builds unlock instructions. Any other architecture in the build is no reason to leave the card's.
    special = [each for each in built.architectures if not each.isdecimal()]
    arch = f"sm_{special[0]}" if len(special) == len(built.architectures) == 1 else None
    # A flag and its value may be two entries of the list.
    own = split_flags(" ".join(file.flags))
    named = {flag.partition("=")[0] for flag in own} - {"-Xptxas", "--ptxas-options"}
    further = [each for each in built.flags if each not in own]
    replaced = [each for each in further if each.partition("=")[0] in named]
    for flag in (*(each for each in further if each not in replaced), *own):
        name, _, value = flag.partition("=")
        if flag.startswith("-I") or name == "--include-path":
            folders[f"flags ({flag})"] = flag[2:] if flag.startswith("-I") else value
        elif flag.startswith("-D") and name[2:] in file.params:
            defined[name[2:]] = value or "1"
        elif name in ("-arch", "--gpu-architecture"):
            is_virtual = VIRTUAL_ARCH.fullmatch(f"-arch={value}")
            arch = None if is_virtual else value
            flags += [f"-arch={value}"] if is_virtual else []
        else:
            flags.append(flag)
    optional = {f"options.{name}": split_flags(" ".join(sets)) for name, sets in file.options.items()}
    for key, given in {"flags": [each for each in flags if not VIRTUAL_ARCH.fullmatch(each)], **optional}.items():
        _check_flags(path, key, given)
    include = [*include_folders(path, folders), *built.include]
    tree = SourceTree.read(source, include, [*built.system, *machine_include()], built.first, _linked(path, file))
    separable = None if is_relocatable(flags) else _why_separable(tree)
    flags += ["-rdc=true"] if separable else []
    compiler, why = _compiler(file, tree, [*flags, *(flag for given in optional.values() for flag in given)])
    notes = [f"built by nvcc, since {why}"] if why else []
    notes += [f"built with -rdc=true, since {separable}"] if separable else []
    # A build that names only plain architectures compiles without those instructions, and so must every candidate.
    specific = () if arch or (built.architectures and not special) else specific_to(tree)
    if specific:
        notes.append(f"on {' or '.join(specific)} it is built with the suffix `a`, which its instructions need")
    if built.file and (built.flags or built.include or built.left_out or built.file.suffix == ".json"):
        left_out = f"; left out: {' '.join(built.left_out)}" if built.left_out else ""
        notes.append(f"flags and header folders were taken from {built.file}{left_out}")
    added = [each for each in own if each not in built.flags and not VIRTUAL_ARCH.fullmatch(each)]
    if built.file and not built.unread and added:
        notes.append(f"`flags` has {' '.join(added)}, which {built.file} does not pass")
    if replaced:
        notes.append(f"`flags` overrules {' '.join(replaced)} of {built.file}")
    return Recipe(tree, compiler, tuple(flags), arch, defined, tuple(notes), built, specific)


def _linked(path: Path, file: TargetFile) -> list[Path]:
    for index, name in enumerate(file.link):
        if not (path.parent / name).is_file():
            problem = f"{path.parent / name} does not exist"
            raise InputError.at(path, f"link[{index}]", problem, "give its path relative to the target file")
    if file.link and (file.compiler == "nvrtc" or file.source.endswith(".ptx")):
        raise InputError.at(path, "link", "only a C++ source that nvcc builds can be linked", "remove `compiler`")
    return [
        each
        for each in (absolute(path.parent / name) for name in file.link)
        if each != absolute(path.parent / file.source)
    ]


def _why_separable(tree: SourceTree) -> str | None:
    if tree.linked:
        return f"it is linked with {tree.linked[0].name}"
    return f"`{name}` launches a kernel" if (name := launching_function(tree)) else None


def _inherited(path: Path, file: TargetFile, source: Path, builds: BuildFileCache) -> InheritedFlags:
    chosen = file.compile_commands
    if chosen is False or source.suffix == ".ptx":
        return InheritedFlags()
    if chosen is True:
        found = (compile_commands.inherited(each, source) for each in compile_commands.find(source))
        if written := next(filter(None, found), None) or generated.inherited(source):
            return written
        read = inherited_flags.inherited(source, file.params, builds)
        if read is None or read.unread:
            return generated.inherited(source, may_be_stale=True) or read or InheritedFlags()
        return read
    if (built := compile_commands.inherited(absolute(path.parent / chosen), source)) is None:
        problem = f"no command there builds {source.name}"
        raise InputError.at(path, "compile_commands", problem, "name another file, or remove it")
    return built


def _check_flags(path: Path, key: str, flags: list[str]) -> None:
    for flag in flags:
        if flag.startswith(("-I", "--include-path", "-include", "--pre-include", "-arch", "--gpu-a", "-gencode")):
            fix = "list header folders in `include`, #include headers in the source, and put -arch in `flags`"
            raise InputError.at(path, key, f"`{flag}` cannot stand here", fix)


def _compiler(file: TargetFile, tree: SourceTree, flags: list[str]) -> tuple[str, str | None]:
    if tree.main.suffix == ".ptx":
        return "nvrtc", None
    if file.compiler != "auto":
        return file.compiler, None
    why = host_code(tree) or next((f"only nvcc takes {flag}" for flag in flags if NVCC_ONLY.fullmatch(flag)), None)
    why = why or ("its device code has to be linked" if is_relocatable(flags) else None)
    if not why and (macro := c_library_macro(tree, flags)):
        why = f"it uses {macro}, which only nvcc's headers define"
    return "nvcc" if why else "nvrtc", why
