"""The edits that make a user's C++ program run a champion: what changes in place, and what stays for other code."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property

from ....records.base import Value
from ....records.base import changes as differing
from ...cpp.codebase import Codebase, closure
from ...cpp.dataflow import is_pure
from ...cpp.declarations import Declaration
from ...cpp.formulas import FormulaReader, Leaf
from ...cpp.literals import respelled
from ...cpp.names import NAME, has_closure
from ...cpp.spans import Span
from ...languages.cuda.hints import cap_fallback
from ...limits import MAX_THREADS
from ..expected_launch import kernel_names
from .constant_uses import UseTracker, assignment_round
from .copies import edit_device_code, own_name
from .launch_edits import Naming
from .launch_match import Changes
from .launch_selection import LISTED, LaunchSelection
from .launch_sites import WrittenLaunch
from .program import UserProgram


class ProgramEdits:
    """All edits for one champion. Making it adds them to the program's pending patch and to its build."""

    def __init__(self, program: UserProgram, is_in_place: bool = False) -> None:
        """With `is_in_place`, builds that give a tuned constant another value are taken to need no care."""
        self.program, self._patch, self._code, self._champion = program, program.patch, program.code, program.champion
        self.selection = LaunchSelection(program, is_in_place)
        self.names: dict[str, str] = {}
        """The tuned kernel's own names, by those that other code keeps."""
        self.written: dict[Span, tuple[Span, str]] = {}
        """The edit of each launch, by the launch."""
        taken = self._champion.in_table.names if self._champion.in_table else ()
        patch, code, changed, launches = program.patch, program.code, program.changed, self.selection.launches
        self._pinned = {leaf for each in launches for term in each.match.terms.values() for leaf in term.formula.leaves}
        """What the sizes of the problem are worked out from."""
        declared = (one for each in changed for one in each.declarations)
        affected = program.new_code.depending_on([*program.hinted, *declared])
        followed = [span for launch in launches for span in launch.followed]
        sizes = {variable for launch in launches for variable in launch.match.reader.opaque}
        readers = (launch.match.reader for launch in launches if not launch.keeps_old_launch)
        passed = {span: each for reader in readers for span, each in (reader.passed or {}).items()}
        broken: set[Span] = set()
        while True:
            uses = UseTracker(code, followed, broken, sizes, passed)
            kept = self._kept(set(affected), uses)
            changes, literals = self._changes(kept, uses)
            if not (failing := {each for each in uses.assertions - broken if not self._holds(each, changes)}):
                break
            broken |= failing
        patch.notes += (
            f"{patch.place(each)} asserts what the champion would break, so its constants stay as they are."
            for each in sorted(broken)[:LISTED]
        )
        for name in dict.fromkeys(name for each in affected if each in kept for name in each.names):
            if name != "operator":
                self.names[name] = own_name(code, name, kernel_names(program.base)[0], (*taken, *self.names.values()))
        edit_device_code(patch, changed, program.hints, affected, kept, self.names, self.selection.build)
        for kernel in program.hinted:
            if lines := cap_fallback(kernel, program.hints):
                patch.add_before(kernel.statement, lines)
        for constant in changed:
            if constant.is_default and constant.name not in self.names:
                program.build.set(constant.name, constant.value)
        patch.edits |= literals
        self._write_launches(changes, literals)
        if not self._champion.is_rewrite:
            self._require_functors_to_follow(literals)

    @property
    def changes_only_definitions(self) -> bool:
        """Whether a build with other values of the tuned constants still gets the launches and sizes that it had."""
        program, patch, champion = self.program, self._patch, self._champion
        own = {*program.hints, *(span for each in program.changed for span in each.spans)}
        edited = {span for span, new in patch.edits.items() if new != span.source.text[span.start : span.end]}
        # Registers that leave room for the largest block there is leave room for that of any other build.
        is_largest = all(math.prod(each.block) == MAX_THREADS for each in champion.target.launches(champion.params))
        return edited <= own and not (patch.to_do or self.names) and (is_largest or not program.hints_limit_the_block)

    def _require_functors_to_follow(self, literals: Collection[Span]) -> None:
        """A lambda or a template argument's type has no tuned copy, so a constant that it uses must change in place."""
        program, code = self.program, self._code
        matches, visible = [each.match for each in self.selection.launches], code.visible(program.base.tree.main)
        written = (each for match in matches for each in match.call.template if not has_closure(each))
        named = (one for each in written for name in NAME.findall(each) for one in code.declared(name, visible))
        starts = [each.span for each in named if each.kind in ("type", "function")]
        starts += (each.span for match in matches for each in match.lambdas.values())
        in_place = {each.name for each in program.changed} - self.names.keys()
        left = differing(self._champion.params, program.shipped.values).keys() - in_place
        reached = closure(starts, lambda span: (each.span for word in span.words for each in code.meanings(word)))
        for word in (word for span in reached for word in span.words if word.text in left):
            meant = [each for each in code.meanings(word) if each.kind != "parameter"]
            if meant and not any(each.span.holds(literal) for each in meant for literal in literals):
                problem = f"the kernel's functor uses `{word.text}` here, which the patch cannot change for it"
                self._patch.missing(
                    word, f"{problem}. Give it a constant of its own, or use `blockDim`, and tune again."
                )
                return

    def _kept(self, moving: set[Declaration], uses: UseTracker) -> set[Declaration]:
        """Those whose old meaning something still needs."""
        program, code, kept = self.program, self._code, set[Declaration]()
        if not self._champion.is_rewrite and (self.selection.keeps_old_kernel or program.is_the_reference()):
            kept |= moving.intersection(program.roots)

        def may_change(use: Span) -> bool:
            is_inside = use.owner in moving or use.outermost in moving
            if use.owner is None and use.directive and (around := use.conditionals):
                inner = [each for each in use.source.declarations if around[0].span.holds(each.span)]
                is_inside = bool(inner) and moving.issuperset(inner)
            return is_inside or uses.may_change(use)

        for each in sorted((each for each in moving if each.span.end), key=lambda each: each.span):
            is_free = each in program.roots or all(map(may_change, code.uses(each)))
            if not is_free or not self._patch.may_write(each.span):
                kept.add(each)
        for constant in program.changed:
            name = constant.name
            is_free = self._pinned.isdisjoint([*constant.spans, f"-D{name}"])
            if constant.is_default:
                is_free &= not self._champion.is_rewrite and program.build.can_set(name, bool(constant.spans))
                # A file that defines it before it includes the kernel's has another value.
                macros = code.macros(name, code.audience(program.base.tree.main))
                is_free &= all(macro.whole in constant.declarations for macro in macros)
                if is_free and name in program.build.defined:
                    is_free = all(may_change(use) for use in code.mentions(name) if not use.local)
            if not is_free:
                kept.update(constant.declarations)
        return program.new_code.needed_by(kept, moving)

    def _changes(self, kept: set[Declaration], uses: UseTracker) -> tuple[dict[Leaf, Value], dict[Span, str]]:
        """The new value of each leaf of the launches' formulas, and the edits to the literals among them."""
        program, changes = self.program, dict[Leaf, Value]()
        for constant in program.changed:
            if kept.isdisjoint(constant.declarations):
                changes |= dict.fromkeys([f"-D{constant.name}", *constant.spans], constant.value)
        before, tuned = set(changes), {each for constant in program.constants for each in constant.declarations}

        def may_change(literal: Span) -> bool:
            holder = literal.innermost
            is_tuned = holder in program.new_code.users or holder in tuned
            is_shared = holder and (holder.kind == "function" or (holder.macro and holder.macro.parameters is not None))
            if literal in self._pinned or not self._patch.may_write(literal):
                return False
            return uses.is_followed(literal) or (not is_tuned and not is_shared and uses.may_change(literal))

        by_name = {each.name for each in program.constants if each.is_default or len(each.declarations) > 1}
        for launch in self.selection.launches:
            launch.small_edits(changes, may_change, by_name)
        literals = (leaf for leaf in changes if leaf not in before and isinstance(leaf, Span))
        return changes, {literal: respelled(literal.text, changes[literal]) for literal in literals}

    def _holds(self, condition: Span, changes: Changes) -> bool:
        formula = FormulaReader(self._code, condition, self.program.shipped.defined, is_strict=True).formula(condition)
        if formula.leaves.isdisjoint(changes) and not formula.symbols:
            return True
        return self.program.shipped.surely(formula, changes)

    @cached_property
    def _undefined(self) -> set[str]:
        uses = (use for constant in self.program.constants for use in self._code.mentions(constant.name))
        return {use.text for use in uses if use.directive and use.directive.word == "undef"}

    def _naming(self, site: WrittenLaunch) -> Naming:
        program, outer, constants = self.program, site.span.outermost, {}
        is_later = all(each.path != site.span.path or each.span < site.span for each in program.roots if each.body)
        for each in program.constants if site.sees_definition and is_later else ():
            name, declared = self.names.get(each.name, each.name), each.declarations
            is_global = all(one.names == (each.name,) and not one.scope and one.kind != "kernel" for one in declared)
            is_hidden = name in self._undefined or (outer and outer.locals[name])
            if is_global and not is_hidden and isinstance(each.value, int):
                constants[program.written[each.name]] = name
        kernels = {call.name: self._champion.names.get(call.name, call.name) for call in program.new_calls}
        return Naming({name: self.names.get(own, own) for name, own in kernels.items()}, constants)

    def _write_launches(self, changes: Changes, literals: Mapping[Span, str]) -> None:
        patch, replaced = self._patch, dict[Span, str]()
        for launch in self.selection.launches:
            leaves = (leaf for part in launch.match.parts for leaf in part.formula.leaves if isinstance(leaf, Span))
            inside = {leaf: literals[leaf] for leaf in leaves if leaf in literals and launch.site.span.holds(leaf)}
            earlier = [each.site for each in self.selection.absorbed.get(launch.match, ())]
            span, new = launch.write(self._naming(launch.site), changes, inside, earlier)
            for leaf in (each for each in inside if span.holds(each)):
                patch.edits.pop(leaf, None)
            replaced[span], self.written[launch.site.span] = new, (span, new)
            for each in launch.lengths:
                if not each.follows(launch.match, self._champion, changes):
                    problem = f"`{each.span.text}` is the length of a buffer that depends on the launch"
                    patch.missing(each.span, f"{problem}, and no edit of a constant gives the champion's length.")
        added = {span: new for launch in self.selection.launches for span, new in launch.instantiations.items() if new}
        for span, new in added.items():
            patch.add_after(span, new)
        is_shared = self.selection.staying and not self.names and not self._champion.is_rewrite
        is_template = any(call.template for call in self.program.old_calls)
        if is_shared and not is_template and any("cudaFuncSetAttribute" in new for new in replaced.values()):
            problem = "the champion needs another limit on shared memory than this kernel's other launches."
            for call in (each for kernel in self.program.kernels.values() for each in kernel.attributes):
                patch.missing(call, problem)
        self._copy_for_lambdas(replaced)
        patch.edits |= replaced
        for source in {launch.site.span.source for launch in self.selection.launches if launch.match.types}:
            if "<type_traits>" not in source.text:
                patch.include(source, "#include <type_traits>")
        patch.edits |= _without_unused(self._code, replaced)

    def _copy_for_lambdas(self, replaced: dict[Span, str]) -> None:
        """A function that launches other lambdas too stays as it is. Its edits move into a copy, for the tuned one."""
        matches = (each.match for each in self.selection.launches if each.match.callers)
        for function, match in {each.site.span.outermost: each for each in matches}.items():
            assert function is not None
            old, own = function.names[0], next(iter(match.lambdas.values()))
            stem = f"{old}_{own.function.names[0]}{own.number if own.number > 1 else ''}"
            name = own_name(self._code, stem, stem)
            edits = {span: replaced.pop(span) for span in list(replaced) if function.span.holds(span)}
            edits |= _without_unused(self._code, edits) | {function.span.mentions(old)[0]: name}
            comment = f"// `{old}` with the launch that mctl found for a lambda of `{own.function.names[0]}`."
            copy = f"{comment}\n{function.span.indent}{function.span.edited(edits)}"
            self._patch.add_after(function.span, copy, apart=True)
            self._patch.edits |= dict.fromkeys(match.callers, name)


def _without_unused(code: Codebase, replaced: Mapping[Span, str]) -> dict[Span, str]:
    """Removes the variables that only a replaced launch read. Each would draw a warning, an error in some builds."""
    gone = {word for span, new in replaced.items() for word in span.words if word.text not in NAME.findall(new)}
    waiting, removed = sorted(gone), set[Span]()
    while waiting:
        for variable in waiting.pop().local:
            for statement in _unused_statements(code, variable, gone) - removed:
                removed.add(statement)
                gone.update(statement.words)
                waiting += statement.words
    return {statement.with_its_line: "" for statement in removed}


def _unused_statements(code: Codebase, variable: Declaration, gone: Collection[Span]) -> set[Span]:
    """Its declaration and assignments, unless something still reads it."""
    node = variable.node
    if not (variable.siblings and node and node.parent and node.parent.type == "compound_statement"):
        return set()
    if node.type != "declaration":  # The statement that declares the variable of a range-for is the whole loop.
        return set()
    if not all(each.value is None or is_pure(code, each.value) for each in variable.siblings):
        return set()
    found = {variable.statement}
    for use in (use for each in variable.siblings for use in code.uses(each)):
        if use not in gone and not variable.statement.holds(use):
            if not (assigned := assignment_round(code, use)) or assigned[0] not in variable.siblings:
                return set()
            found.add(assigned[2])
    return found
