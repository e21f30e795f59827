"""The places where the user's code declares, launches and otherwise names a kernel."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from tree_sitter import Node

from ...cpp import syntax
from ...cpp.codebase import Codebase
from ...cpp.declarations import Declaration, Variable, variables
from ...cpp.literals import literal_of
from ...cpp.names import split_list
from ...cpp.source_file import SourceFile
from ...cpp.spans import Span
from ...cpp.syntax import (
    CASTS,
    arguments_of,
    callee_name,
    parts,
    template_arguments,
    text,
    walk,
)
from ..expected_launch import Call

_WRAPPERS = ("template_function", "qualified_identifier", "parenthesized_expression", "pointer_expression")
_ATTRIBUTES = ("cudaFuncSetAttribute", "cudaFuncSetCacheConfig")


@dataclass(eq=False)
class WrittenLaunch:
    """One launch in the user's text, with <<< >>>, by cudaLaunchKernel or by cudaLaunchCooperativeKernel."""

    kernel: Declaration
    node: Node
    span: Span
    function: Span
    """The kernel with its template arguments, or the pointer that holds it."""
    name: Span
    """The kernel's own name, there or where the pointer got it."""
    template: list[Span]
    sizes: list[Span]
    """The grid and the block, then the shared bytes and the stream as far as they are given."""
    arguments: list[Span]
    is_api: bool
    sees_definition: bool
    contested: set[int]
    """The arguments whose types decide between this kernel and another of its name."""
    instantiations: list[Declaration]
    """The kernel's explicit ones."""
    held: Span | None = None
    """What the pointer must equal, where it may also be given another kernel."""

    @property
    def is_cooperative(self) -> bool:
        return callee_name(self.node) == syntax.COOPERATIVE_LAUNCH


@dataclass
class KernelUses:
    """One of a target's kernels, as the project has it."""

    declarations: list[Declaration] = field(default_factory=list)
    """Its definitions first, then prototypes and instantiations."""
    sites: list[WrittenLaunch] = field(default_factory=list)
    attributes: list[Span] = field(default_factory=list)
    """The calls that set one of its attributes."""
    others: list[Span] = field(default_factory=list)
    """Where it is named in a way that cannot be followed."""


def find_kernel(code: Codebase, call: Call, main: Path) -> KernelUses:
    """`main` is the target's source."""
    visible = code.kernels(call.name, code.visible(main))
    written = tuple(filter(None, call.qualifier.split("::")))
    own = [each for each in visible if each.scope == written] or visible
    own = [each for each in own if _is_template(each) == bool(call.template)] or own
    if call.types is not None:
        wanted = [_bare_type(each) for each in split_list(call.types)]
        own = [each for each in own if _types(each) == wanted] or [e for e in own if len(e.parameters) == len(wanted)]
    defined = [each for each in own if each.body]
    kinds = [(each.scope, _types(each)) for each in defined]
    alike = [each for each in code.kernels(call.name) if each not in own and (each.scope, _types(each)) in kinds]
    # Where another file defines the same kernel, a prototype may stand for either.
    is_unique = not any(each.body for each in alike)
    prototypes = [each for each in alike if not each.body]
    kernel = KernelUses([*defined, *(each for each in own if not each.body), *(prototypes if is_unique else ())])
    for use in code.mentions(call.name):
        owner, meant = use.owner, code.meanings(use)
        if owner and owner.kind == "kernel" and call.name in owner.names and not _is_in_body(owner, use):
            continue
        sees_definition = any(each in defined for each in meant)
        if not sees_definition and (any(each.body for each in meant) or not {*prototypes, *own}.intersection(meant)):
            if not meant and use.after.startswith("<"):
                kernel.others.append(use)
        elif owner and owner.kind == "macro":
            kernel.others += [use] if code.uses(owner) else []
        elif not sees_definition and not is_unique:
            kernel.others.append(use)
        else:
            rivals = [each for each in meant if each not in kernel.declarations]
            _Follower(code, call, kernel, use, sees_definition, rivals).follow(use)
    kernel.others += code.pasted(call.name)
    for source in (each for each in code.files.values() if f'"{call.name}"' in each.text):
        looked_up = re.finditer(rf'Get(?:Function|Kernel)\s*\([^;]*?"({call.name})"', source.uncommented)
        kernel.others += (source.between(*each.span(1)) for each in looked_up)
    return kernel


def variants(kernel: KernelUses) -> list[Declaration]:
    """Its definitions, if conditionals choose between several."""
    found: dict[tuple[str, ...], dict[Span, Declaration]] = {}
    for each in (one for one in kernel.declarations if one.body):
        around = each.span.conditionals[:1]
        branch = [line for one in around for line in one.branches if line.span < each.span][-1:]
        if branch and branch[0].rest.text.strip() != "0":
            found.setdefault(tuple(_types(each)), {})[branch[0].span] = each
    return [each for alike in found.values() if len(alike) > 1 for each in alike.values()]


def _is_template(function: Declaration) -> bool:
    """Or an instance of one."""
    return "template" in function.span.text.partition("(")[0].replace("<", " ").split()


def _is_instantiation(function: Declaration) -> bool:
    return function.node is not None and function.node.type == "template_instantiation"


def _is_in_body(function: Declaration, use: Span) -> bool:
    is_other_signature = use.source.plain[use.start].isspace() and use.after.startswith("(")
    return function.body is not None and function.body.start_byte <= use.start and not is_other_signature


def _bare_type(written: str) -> str:
    return re.sub(r"\b(const|__restrict(__)?)\b|\s", "", written)


def _types(function: Declaration) -> list[str]:
    return [_bare_type(text(each.base)) + "*" * (each.pointers + len(each.extents)) for each in function.parameters]


def _is_pointer(variable: Variable) -> bool | None:
    """None for a type that may hide one, as `auto` and an alias do."""
    if variable.pointers or variable.extents:
        return True
    return False if variable.base and variable.base.type in ("primitive_type", "sized_type_specifier") else None


@dataclass
class _Follower:
    """Follows one mention of a kernel to the launches that it leads to."""

    code: Codebase
    call: Call
    kernel: KernelUses
    name: Span
    sees_definition: bool
    rivals: list[Declaration]

    def follow(self, use: Span) -> None:
        named = node = use.node
        while outer := _wrapper(node):
            named, node = outer if outer.type in _WRAPPERS[:2] else named, outer
        parent = node.parent
        call = parent.parent if parent and parent.type == "argument_list" and parts(parent)[0] == node else parent
        pointer = use.innermost if parent and parent.type == "init_declarator" else None
        launch = syntax.launch_call(call)
        arguments = self._arguments(use.source, launch) if launch and launch.callee == node else None
        if use.node.end_byte != use.end:
            self.kernel.others.append(use)
        elif launch and arguments is not None:
            self._add(launch, named, arguments)
        elif call and callee_name(call) in _ATTRIBUTES:
            self.kernel.attributes.append(use.source.span(call))
        elif pointer and pointer.kind == "variable" and pointer.extent and use == self.name:
            known, others = len(self.kernel.sites), len(self.kernel.others)
            for each in self.code.uses(pointer):
                self.follow(each)
            if len(self.kernel.others) > others:  # It may be given another kernel.
                del self.kernel.sites[known:]
                self._follow_changing(pointer, node)
        else:
            self.kernel.others.append(use)
            if use == self.name and parent and syntax.operator(parent) == "=" and node != parts(parent)[0]:
                for variable in self.code.meanings_of(use.source.span(parts(parent)[0])):
                    self._follow_changing(variable, node)

    def _follow_changing(self, pointer: Declaration, value: Node) -> None:
        """The launches through a local pointer that holds this value at times. Each can ask whether it does."""
        held = self.name.source.span(value)
        if self.rivals or pointer.kind != "variable" or not pointer.extent or any(word.local for word in held.words):
            return
        for use in self.code.uses(pointer):
            launch = syntax.launch_call(use.node.parent)
            arguments = self._arguments(use.source, launch) if launch and launch.callee == use.node else None
            earlier = (each.held for each in self.kernel.sites if each.function == use)
            if launch and arguments is not None and not any(each and each.text == held.text for each in earlier):
                self._add(launch, use.node, arguments, held)

    def _add(self, launch: syntax.LaunchCall, named: Node, arguments: list[Span], held: Span | None = None) -> None:
        source, first = self.name.source, self.kernel.declarations[0]
        template = self.name.node.parent
        listed = template_arguments(template) if template and template.type == "template_function" else []
        if self.rivals and not self._takes(first, arguments, listed):
            return
        own = _types(first)
        rivals = {
            each: {at: kind for at, kind in enumerate(_types(each)[: len(arguments)]) if kind != own[at]}
            for each in self.rivals
            if self._takes(each, arguments, listed)
        }
        is_unclear = any(self._is_unclear(*each) for each in rivals.items())
        site = WrittenLaunch(
            kernel=first,
            node=launch.node,
            span=source.span(launch.node),
            function=source.span(named),
            name=self.name,
            template=list(map(source.span, listed)),
            sizes=list(map(source.span, launch.sizes)),
            arguments=arguments,
            is_api=launch.array is not None,
            sees_definition=self.sees_definition,
            contested={at for each in rivals.values() for at in each},
            instantiations=[each for each in self.kernel.declarations if _is_instantiation(each)],
            held=held,
        )
        if is_unclear or re.search(r"\n[ \t]*#", site.span.text):
            self.kernel.others.append(self.name)
        else:
            self.kernel.sites.append(site)

    def _is_unclear(self, rival: Declaration, differing: dict[int, str]) -> bool:
        """Whether no guard on the arguments' types could tell which of the two is launched."""
        first, bases = self.kernel.declarations[0], {kind.rstrip("*") for kind in differing.values()}
        used = self.name.source.used_scopes(self.name, is_local=False)
        return (
            any(kind.count("*") != _types(first)[at].count("*") for at, kind in differing.items())
            or (rival.scope != first.scope and (first.scope not in used or rival.scope in used))
            or (bool(first.template) and not rival.template and bases <= {*self.call.template})
        )

    def _takes(self, function: Declaration, arguments: list[Span], template: list[Node]) -> bool:
        """False only where the number of arguments, or a pointer for a number or the reverse, rules it out."""
        if template and not _is_template(function):
            return False
        required = sum(each.node.type == "parameter_declaration" for each in function.parameters)
        pairs = zip(map(_is_pointer, function.parameters), map(self._passes_a_pointer, arguments), strict=False)
        is_mismatched = any({*pair} == {True, False} for pair in pairs)
        return required <= len(arguments) <= len(function.parameters) and not is_mismatched

    def _passes_a_pointer(self, argument: Span) -> bool | None:
        written = argument.text
        if not written.isidentifier():
            return False if literal_of(written) else None
        declared = (each.node for each in self.code.meanings(argument) if each.node)
        found = {_is_pointer(each) for node in declared for each in variables(node) if each.name == written}
        return found.pop() if len(found) == 1 else None

    def _arguments(self, source: SourceFile, launch: syntax.LaunchCall) -> list[Span] | None:
        """For cudaLaunchKernel, the variables of `void* arguments[] = {&x, &n}`. None where they are not sure."""
        if launch.array is None:
            return list(map(source.span, arguments_of(launch.node)))
        names = list(walk(launch.array, "identifier"))
        found = self.code.meanings(source.span(names[0])) if len(names) == 1 else []
        if len(found) != 1 or not found[0].value or not found[0].extent or not (items := found[0].value.items):
            return None
        is_indexed = any(use.after.startswith("[") for use in self.code.uses(found[0]))
        are_plain = all(re.search(r"&\s*[A-Za-z_]\w*\W*$", item.text) for item in items)
        return [list(item.words)[-1] for item in items] if are_plain and not is_indexed else None


def _wrapper(node: Node) -> Node | None:
    """The expression round it, where that still only stands for the kernel."""
    if (parent := node.parent) is None or parent.type in (*_WRAPPERS, "cast_expression"):
        return parent
    is_cast = parent.type == "argument_list" and callee_name(parent.parent) in CASTS
    return parent.parent if is_cast else None
