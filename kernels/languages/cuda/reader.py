"""Reading a CUDA target: how each name reaches the source, and which values the user ships."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from ....records.base import Configuration, describe, parse_value
from ....records.errors import suggest
from ....records.plan import Binding
from ....system.jsonfile import is_json
from ...compile.flags import macros_of
from ...cpp.binding import Usage
from ...cpp.names import IDENTIFIER, has_closure, kernel_parts, last_brackets, plain_name, split_overload
from ...expr import Expression, ExpressionError, parse
from ...target.key_types import parameter_value
from ...target.model import PLACE, Target
from ...target.reader import Reader
from ...target.recipe import Recipe
from .cooperative import with_cooperative_launches
from .hints import Hint, definitions, hints_of
from .model import CudaTarget
from .recipe import read_recipe
from .shipped import MAX_SHIPPED, Held, ShippedQuery, shipped, written

_KERNEL = re.compile(r"(?:::)?(?:\w+::)*(\w+)\s*(?:<[^;{}#\n\"]*>)?")
_INSTANCE = re.compile(r"(?:\w+::)*(\w+)<[^;\n\"]*>")  # It is looked up in the cubin, and never compiled.
_TYPES = re.compile(r"[\w\s:<>,*&\[\]()]*")


class CudaReader(Reader[CudaTarget]):
    """Reads a target whose source is CUDA C++ or PTX."""

    model = CudaTarget

    def kernel_name(self, written: str) -> str:
        """A mangled name becomes the overload that it stands for."""
        if self.file.source.endswith(".ptx") or not written.startswith("_Z"):
            return written
        name = plain_name(written)
        return last_brackets(name, "(", ")")[0] if has_closure(name) else name

    def read(self) -> CudaTarget:
        target = replace(super().read(), suffixes=self.suffixes)
        self.check_compiled_once(target)
        target = with_cooperative_launches(target, self.is_rewrite)
        return self.with_shipped(replace(target, notes=(*target.notes, *self.idle_hints(target))))

    def read_source(self) -> tuple[Recipe, dict[str, Binding], Configuration]:
        recipe = read_recipe(self.path, self.file)
        usage = Usage(recipe.tree)
        self.check_kernels(usage)
        bindings = self.bindings(usage, recipe.defined)
        self.suffixes = {n: s for n, how in bindings.items() if how in ("macro", "override") and (s := usage.suffix(n))}
        stated = self.stated(recipe)
        chosen = frozenset(PLACE.findall(" ".join(self.file.end_to_end.run if self.file.end_to_end else ())))
        as_written = Held(values={name: 0 for name, how in bindings.items() if how == "hint"})
        in_source = tuple(name for name in self.file.params if name not in as_written.values)
        query = ShippedQuery(recipe, self.program, self.space, in_source, stated, chosen)
        held = [written(query, usage, recipe.defined)] if self.is_rewrite else shipped(query, usage)
        self.held = [each | as_written for each in held]
        return recipe, bindings, self.first_allowed(self.unstated(stated) | stated)

    def unstated(self, stated: Configuration) -> Configuration:
        """The baseline's other values, as the user's files hold them. A parameter with one value states it."""
        for name, why in (each for held in self.held for each in held.unread.items()):
            if name not in stated and len(self.file.params[name]) > 1:
                self.fail(f"baseline.{name}", why, f"say under [baseline] which `{name}` you ship")
        return self.held[0].values

    def with_shipped(self, target: CudaTarget) -> CudaTarget:
        """With each other configuration that the user's files hold."""
        others: list[Configuration] = []
        notes = list(target.notes)
        is_seen = self.file.capture is not None  # The launch is then the one that the program was seen to make.
        if not (self.is_rewrite or is_seen) and self.held and all(held.other_block for held in self.held):
            fix = "a gain counts only over what you ship: give that block here, or make it a parameter"
            self.fail("launch.block", f"{self.held[0].misfit}, and the target cannot", fix)
        ran = {held.place for held in self.held if is_seen and held.values.items() <= target.baseline.items()}
        # The data is of the launch that the program made, and a launch elsewhere in the source is no rival for it.
        for held in () if self.is_rewrite else (each for each in self.held if not ran or each.place in ran):
            params = target.baseline | held.values
            notes += [f"{held.misfit}, and the target does not"] if held.misfit else []
            if params == target.baseline or params in others or len(others) == MAX_SHIPPED:
                continue
            differing = describe({name: value for name, value in params.items() if value != target.baseline[name]})
            try:
                target.launches(params)
            except ExpressionError as error:
                self.fail("launch", f"{error.args[0]} at {differing}, which {held.place} holds", "correct [launch]")
            others.append(params)
            notes.append(f"{held.place} holds {differing}, which is measured too: a gain counts only over the faster")
        unread = tuple(name for name in self.file.params if any(name in held.unread for held in self.held))
        shipped = self.with_stated(target.baseline, others)
        return replace(target, also_shipped=shipped, unverified=unread, notes=tuple(dict.fromkeys(notes)))

    def bindings(self, usage: Usage, defined: Mapping[str, str]) -> dict[str, Binding]:
        file = self.file
        kernels = " ".join(self.program.kernels)
        in_kernel = IDENTIFIER.findall(kernels)
        bindings: dict[str, Binding] = {name: "template" for name in self.space.shapes[0].sizes if name in in_kernel}
        for name in (*file.params, *file.derived):
            is_ptx = file.source.endswith(".ptx")
            bindings[name] = "launch" if is_ptx else usage.automatic(name, kernels, derived=name in file.derived)
            if name in defined and not is_ptx and not usage.uses(name):
                bindings[name] = "macro"  # Its -D may be for another flag, a pasted name or a machine's header.
        for name, binding in file.bind.items():
            if hint := Hint.of(name, binding):
                self.check_hint(hint, in_kernel)
                bindings[name] = "hint"
                continue
            unguarded = any(setting.kind in ("define", "constant") for setting in usage.settings(name))
            if (binding == "template" and name not in in_kernel) or (binding == "launch" and name in in_kernel):
                self.fail(f"bind.{name}", f"`{binding}` disagrees with kernel = {file.kernel!r}", "change one of them")
            if binding == "override" and not unguarded:
                self.fail(f"bind.{name}", f"the source has no unguarded value for `{name}`", 'use "macro"')
            if binding == "macro" and unguarded:
                self.fail(f"bind.{name}", f"the source sets `{name}` itself, and its value would win", 'use "override"')
            bindings[name] = cast(Binding, binding)
        # Other tuners define every parameter too, so a T1 file means just that.
        for name in () if is_json(self.path) else file.params:
            if bindings[name] == "macro" and 0 in file.params[name] and usage.only_asks_if_defined(name):
                problem = f"the source only asks whether `{name}` is defined, so every value would turn it on"
                self.fail(f"params.{name}", problem, f'move it to [options], as {name} = ["", "-D{name}"]')
        for name in self.space.shapes[0].sizes.keys() - bindings.keys():
            sizes = {shape.sizes[name] for shape in self.space.shapes}
            for own in usage.settings(name):
                if own.kind in ("guarded", "define") and own.literal is not None and sizes != {own.literal}:
                    how = "macro" if own.kind == "guarded" else "override"
                    fix = f'add {name} = "{how}" under [bind] to compile the size in, or rename it if unrelated'
                    self.fail(f"shapes.{name}", f"the source defines `{name}` as {own.text}, and a shape differs", fix)
        for name in file.options:
            bindings[name] = "option"
        return bindings

    def check_hint(self, hint: Hint, in_kernel: list[str]) -> None:
        name, file = hint.name, self.file
        if name not in file.params or name in in_kernel:
            self.fail(f"bind.{name}", "a hint must be a parameter of its own", "list a new name under [params]")
        for value in (*file.params[name], file.baseline.get(name, 0)):
            if type(value) is not int or value < 0:
                self.fail(f"params.{name}", f"a hint cannot be {value!r}", "use whole numbers, and 0 for no change")
        for other in filter(None, (Hint.of(*each) for each in file.bind.items() if each[0] != name)):
            if other.kind == hint.kind and (not hint.loops or set(hint.loops) & set(other.loops)):
                self.fail(f"bind.{name}", f"`{other.name}` is bound to the same place", "keep one of them")

    def idle_hints(self, target: CudaTarget) -> list[str]:
        """A rewrite inherits its parent's hints, and need not have a place for each. So this is no error."""
        name = kernel_parts(self.program.kernels[0])[1]
        kernels = definitions(target.tree.texts, name) if target.bound("hint") else []
        idle = (hint for hint in hints_of(target) if not any(map(hint.places, kernels)))
        return [f"`{hint.name}` has no effect, since `{name}` would need {hint.needs}" for hint in idle]

    def check_compiled_once(self, target: Target) -> None:
        for name in target.compiled_in:
            with self.at(f"derived.{name}"):
                sizes = self.space.inputs_of(Expression(name)) & set(self.space.shapes[0].sizes)
                self.space.scope(target.baseline, self.space.shapes[0])[name]
                # Text in an expression reaches the compiler as a parameter's value does, and nvcc uses a shell.
                for each in self.space.inputs_of(Expression(name)) & self.file.derived.keys():
                    for node in ast.walk(parse(self.file.derived[each].text)):
                        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value:
                            parameter_value(node.value)
            if varying := [size for size in sizes if len({shape.sizes[size] for shape in self.space.shapes}) > 1]:
                problem = f"`{name}` is compiled in, and `{varying[0]}` differs between shapes"
                self.fail("shapes", problem, "one cubin runs every shape: pass it as an argument, or keep it equal")

    def stated(self, recipe: Recipe) -> Configuration:
        """The baseline's values that the target file gives, under [baseline] or with a -D in `flags`."""
        fixed: Configuration = dict.fromkeys(self.file.options, "")
        for name, text in recipe.defined.items() - macros_of(recipe.built.flags).items():
            with self.at("flags"):
                fixed[name] = parameter_value(parse_value(text))
        return fixed | self.stated_values(self.file.baseline)

    def check_kernels(self, usage: Usage) -> None:
        source = self.file.source
        for key, kernel in zip(self.program.keys, self.program.kernels, strict=True):
            name, types = split_overload(kernel)
            pattern = _INSTANCE if has_closure(name) else _KERNEL
            if source.endswith(".ptx"):
                if kernel not in (entries := usage.entries()):
                    self.fail(key, f"{source} has no entry `{kernel}`", suggest(kernel, entries))
            elif not (match := pattern.fullmatch(name)) or not _TYPES.fullmatch(types or ""):
                fix = "write a name, a template-id such as f<BM, BN>, or an overload such as f(float*, int)"
                self.fail(key, f"cannot read `{kernel}`", fix)
            elif not usage.uses(match[1]) and not usage.pastes_names:
                found = usage.kernels()
                fix = suggest(match[1], found) if found else "name a source with a __global__ function"
                self.fail(key, f"{source} has no kernel `{match[1]}`", fix)
