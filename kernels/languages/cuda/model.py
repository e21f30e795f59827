"""A CUDA target: how a configuration reaches the compiler, as macros, constants and template arguments."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ....records.base import Configuration, Value, spell
from ....records.build import Binary, CompileJob, CompilerInfo, Sources
from ...compile.fixes import likely_fix
from ...compile.flags import for_arch, macros_of, split_flags
from ...cpp.binding import EXPANDING_PRAGMA, Usage, expand_in_pragmas, stand_in
from ...cpp.literals import with_suffix
from ...cpp.names import IDENTIFIER, kernel_parts
from ...cpp.source import SourceTree
from ...cpp.translation_unit import TranslationUnit
from ...target.model import Target, Threshold, whole_if_exact
from .branches import branches
from .hints import hints_of, switchable
from .reachable import Reach
from .signature import disagreement


@dataclass(frozen=True)
class CudaTarget(Target):
    """A target whose source is CUDA C++ or PTX. One cubin runs every shape."""

    language = "cuda"

    suffixes: Mapping[str, str] = field(default_factory=dict)
    """Of the source's own literals, such as the `f` of `0.5f`. A value without it would have another type."""

    def snapshot(self, root: Path) -> Sources:
        tree = self.tree
        edited = Usage(tree).overridden(self.bound("override"))
        lines = [f"constexpr auto {name} = {stand_in(name)};" for name in self.bound("constant")]
        if hints := hints_of(self):
            macros, hinted = switchable(hints, {**tree.texts, **edited}, kernel_parts(self.program.kernels[0])[1])
            lines, edited = [*lines, *macros], edited | hinted
        if late := self._late_macros:
            lines += [*(f"#define {name} {stand_in(name)}" for name in late), EXPANDING_PRAGMA]
            edited = {path: expand_in_pragmas(text, late) for path, text in {**tree.texts, **edited}.items()}
        if lines := [*lines, *(f'#include "{header}"' for header in tree.first)]:
            for path in (tree.main, *tree.linked):
                edited[path] = "\n".join([*lines, "#line 1", edited.get(path, tree.texts[path])])
        return tree.write(root, edited)

    def job(self, params: Configuration, sources: Sources, arch: str) -> CompileJob:
        (kernel, *others), options = self._fill(self._compiled(params))
        return CompileJob(
            sources=sources,
            kernel=kernel,
            others=tuple(others),
            front=self.compiler,
            symbols=tuple(symbol.name for symbol in self.file.symbols),
            options=options,
            tuned_macros=(*self.bound("macro"), *map(stand_in, self.bindings)),
            arch=arch,
        )

    def kernel_name(self, params: Configuration) -> str:
        return self.kernel_names(params)[0]

    def kernel_names(self, params: Configuration) -> list[str]:
        return self._fill(self._compiled(params))[0]

    def options(self) -> tuple[str, ...]:
        include = (f"-I{folder}" for folder in (*self.tree.include, *self.tree.system))
        return *include, *self._fill(self._places())[1]

    def command(self, arch: str) -> tuple[str, ...]:
        start = ("nvcc", "-cubin") if self.compiler == "nvcc" else ("nvrtc",)
        kernels = (word for kernel in self._fill(self._places())[0] for word in ("--kernel", kernel))
        return *start, *for_arch(self.options(), arch), *map(str, (self.tree.main, *self.tree.linked)), *kernels

    def disagreements(self, binaries: Sequence[Binary]) -> list[tuple[str, str, str]]:
        steps = self.program.every_step if self.file.args is not None else ()
        return [wrong for step in steps if (wrong := disagreement(step, binaries[step.kernel].signature))]

    def hint(self, log: str) -> str:
        missing = re.search("cannot open source file|No such file or directory", log)
        if self.compiler == "nvrtc" and (missing or "host function" in log or "host variable" in log):
            return '. If the source needs a host compiler, set compiler = "nvcc"'
        return ". Add its folder to `include`, or to `compiler.include` in your own settings" if missing else ""

    def compile_fix(self, log: str, arch: str) -> str | None:
        return likely_fix(log, arch)

    def literals(self, values: Configuration) -> Configuration:
        return values | {name: with_suffix(spell(values[name]), suffix) for name, suffix in self.suffixes.items()}

    def source_defines(self, name: str) -> bool:
        return bool(Usage(self.tree).settings(name))

    def unit(self) -> TranslationUnit:
        """The source, with the baseline's macros."""
        macros = {name: spell(value) for name, value in self.baseline.items() if self.bindings[name] == "macro"}
        return TranslationUnit(self.tree, {**macros_of(self.flags), **macros})

    def branches(self) -> list[Threshold]:
        if self.tree.main.suffix == ".ptx":
            return []
        unit, names = self.unit(), {kernel_parts(kernel)[1] for kernel in self.program.kernels}
        return [found for each in unit.kernels if each.short_name in names for found in branches(Reach(each, unit))]

    def rewrite_terms(self, compiler: CompilerInfo) -> list[str]:
        flags = f" with `{shlex.join(self.flags)}`" if self.flags else ""
        headers = ": no host headers, so `<cuda/std/cstdint>` for `<cstdint>`" if self.compiler == "nvrtc" else ""
        return [f"CUDA is built by {compiler}{flags}{headers}."]

    def keys_for_rewrite(self, source: Path) -> dict[str, object]:
        """Or a newer compiler would pass for a better kernel."""
        return {"compiler": self.compiler} if self._is_built_like(source) else {}

    def adopt(self, rewrite: Target) -> Target:
        """It gets the build's flags and forced headers, and a T1 file's bindings."""
        if not self._is_built_like(rewrite.tree.main):
            return rewrite
        own, tree, bindings = {flag.partition("=")[0] for flag in rewrite.flags}, rewrite.tree, dict(rewrite.bindings)
        own = own - {"-Xptxas", "--ptxas-options"} | ({"-arch"} if rewrite.arch else set())
        flags = dict.fromkeys((*(flag for flag in self.flags if flag.partition("=")[0] not in own), *rewrite.flags))
        if self.tree.first or self.tree.linked:
            tree = SourceTree.read(tree.main, tree.include, tree.system, self.tree.first, self.tree.linked)
        if self.path.suffix == ".json":  # Such a source keeps its own values under `#ifndef kernel_tuner`.
            given = ("macro", "override") if Usage(tree).uses("kernel_tuner") else ("macro",)
            kept = {name: how for name, how in self.bindings.items() if how in ("macro", "constant")}
            bindings |= {name: how for name, how in kept.items() if bindings.get(name) in given}
        return replace(rewrite, recipe=replace(rewrite.recipe, tree=tree, flags=tuple(flags)), bindings=bindings)

    def _is_built_like(self, source: Path) -> bool:
        return self.tree.main.suffix in (".cu", ".cuh") and source.suffix == ".cu"

    @property
    def _late_macros(self) -> list[str]:
        """A compiler reads a header of its own first, which a macro can break. NVRTC's has `T` and plain words."""
        return [name for name in self.bound("macro") if self.compiler == "nvcc" or re.fullmatch("T|[a-z]+", name)]

    def _places(self) -> dict[str, Value]:
        return {name: f"{{{name}}}" for name, binding in self.bindings.items() if binding != "launch"}

    def _compiled(self, params: Configuration) -> dict[str, Value]:
        scope = self.space.scope(params, self.space.shapes[0])
        return {name: scope[name] for name in self._places()}

    def _fill(self, values: Mapping[str, Value]) -> tuple[list[str], tuple[str, ...]]:
        text = {name: spell(whole_if_exact(value, name in self.file.derived)) for name, value in values.items()}
        kernels = [IDENTIFIER.sub(lambda match: text.get(match[0], match[0]), each) for each in self.program.kernels]
        late = self._late_macros
        text |= {name: with_suffix(text[name], suffix) for name, suffix in self.suffixes.items() if name in text}
        options = [*self.flags]
        options += (f"-D{name}={text[name]}" for name in self.bound("macro") if name not in late)
        options += (f"-D{stand_in(name)}={text[name]}" for name in (*late, *self.bound("constant", "override", "hint")))
        options += (flag for name in self.bound("option") for flag in split_flags(text[name]))
        return kernels, tuple(options)
