"""Which of the user's launches follow a champion, and what is said of the others."""

import ast
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ....records.base import Configuration
from ....records.base import changes as differing
from ...buildfiles import search
from ...cpp.dataflow import is_pure
from ...cpp.spans import Span
from ...expr import Expression, parse
from ..expected_launch import filled, launch_text
from .buffers import lengths, loads_wide
from .cpp_expressions import StaysError
from .launch_edits import LaunchEdit
from .launch_match import Match, ShippedProgram
from .launch_matching import match_site
from .launch_sites import WrittenLaunch, variants
from .other_builds import checked_build
from .program import UserProgram

LISTED = 8  # Places of one kind that a message names.


class LaunchSelection:
    """The launches that follow a champion. Making it adds to the patch's notes and to-do list, and edits nothing."""

    def __init__(self, program: UserProgram, is_in_place: bool = False) -> None:
        self.program, self._patch, self._champion = program, program.patch, program.champion
        self.launches: list[LaunchEdit] = []
        self.staying: dict[Span, str] = {}
        """The launches that keep the old code, each with the reason."""
        self.absorbed: dict[Match, list[Match]] = {}
        """For the last launch of a sequence that a rewrite replaces, those before it."""
        self.keeps_old_kernel = False
        self._is_edited = bool(program.changed or program.hints) or program.champion.is_rewrite
        self._is_template = any(call.template for call in program.old_calls)
        self._sites = [(name, site) for name, kernel in program.kernels.items() for site in kernel.sites]
        self.build = checked_build(program, is_in_place)
        self._require_definitions()
        self._require_clusters()
        for problem in program.files.unread:
            self._patch.to_do.append(f"{problem} It may use the kernel, so make it readable or move it away.")
        self._plan_launches()
        others = [self._patch.place(use) for kernel in program.kernels.values() for use in kernel.others]
        others += self._foreign_callers()
        may_fail = bool(others) and program.hints_limit_the_block
        if not self.launches and (program.moves or may_fail or (self._sites and self._is_edited)):
            self._no_launch(others)
        else:
            unseen = others if program.moves or self._is_template or self.launches else []
            self.keeps_old_kernel = bool(self.staying or unseen or any(each.keeps_old_launch for each in self.launches))
            self._say_what_stays(unseen)
        self._require_one_build()

    def _require_one_build(self) -> None:
        """What differs in other builds was not checked, so those must keep the old code."""
        problem = "chooses device code that was checked for one build only"
        for use in self.build.untestable:
            fix = "Make it a whole number that stays defined, or give each build its own kernel"
            self._patch.missing(use, f"`{use.text}` {problem}, and no #if at a launch can test it. {fix}.")
        if (self.build.test or self.build.architectures) and self._is_edited and not self._sites:
            name = min(self.build.names, default="__CUDA_ARCH__")
            why = f"`{name}` {problem}, and no launch was found to keep the old code in others."
            self._patch.missing(self.program.roots[0].span, why)

    def _require_definitions(self) -> None:
        patch = self._patch
        for name, kernel in self.program.kernels.items():
            if self._is_edited and not any(each.body for each in kernel.declarations):
                source = os.path.relpath(self.program.base.tree.main, patch.folder)
                patch.to_do.append(f"{source}: the definition of `{name}` could not be read.")
            if found := variants(kernel):
                problem = f"another build defines `{name}` at {patch.place(found[-1].span)}, and only one was checked"
                patch.missing(found[0].span, f"{problem}. Give each its own name, and tune again.")

    def _require_clusters(self) -> None:
        program, champion, roots = self.program, self._champion, self.program.roots
        if not roots or any("__cluster_dims__" in each.span.text for each in roots):
            return
        base, shipped = program.base, program.shipped.values
        old = [[filled(base, each.text, shipped) for each in call.cluster] for call in program.old_calls]
        for call in (each for each in program.new_calls if each.cluster):
            new = [filled(champion.target, each.text, champion.params) for each in call.cluster]
            if champion.is_rewrite or new not in old:
                problem = f"the champion runs in clusters of ({', '.join(new)}), which <<< >>> cannot ask for"
                self._patch.missing(roots[0].span, f"{problem}. Give the kernel `__cluster_dims__`, and tune again.")

    def _foreign_callers(self) -> Iterator[str]:
        """Files in other languages that have the kernel's name as a string, as CuPy takes it, or a launch in one."""
        names = "|".join(self.program.kernels)
        named = re.compile(
            rf"""["'](?:\w+::)*(?:{names})(?:<[^"'\n]*)?["']|\b(?:{names})\s*(?:<[^;\n]*>)?\s*<<<""".encode()
        )
        for path in self.program.files.callers if self.program.kernels else ():
            if match := named.search(data := search.content(path)):
                yield f"{os.path.relpath(path, self._patch.folder)}:{len(data[: match.end()].splitlines())}"

    @cached_property
    def _free(self) -> set[str]:
        """The parameters that the program may choose as it runs: the result was seen not to depend on them.

        One that the sizes must be a multiple of is not, since another value may serve sizes that were never probed.
        """
        space = self.program.base.space
        sizes = space.shapes[0].sizes.keys()
        floors = [each for call in self.program.old_calls for each in call.grid if _rounds_down(each.text, sizes)]
        bound = space.tuned_in(each for each in (*space.restrictions, *floors) if space.inputs_of(each) & sizes)
        changed = () if self._champion.is_rewrite else differing(self._champion.params, self.program.shipped.values)
        return set(changed) - self.program.held - {*bound, *self.program.base.bound("template")}

    def _matches(self, site: WrittenLaunch, name: str, shipped: ShippedProgram) -> Match:
        others: list[Configuration] = []
        if not self._champion.is_rewrite and not self._champion.condition:
            others.append(self._champion.params | {each: shipped.values[each] for each in self.program.held})
        found: list[Match] = []
        errors: list[StaysError] = []
        for call in (each for each in self.program.old_calls if each.name == name):
            try:
                found.append(match_site(shipped, call, site, others, self._free))
            except StaysError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return min(found, key=lambda each: (not each.is_exact, len(each.unproven)))

    def _all_matches(self) -> list[Match]:
        """Only launches of the configuration that the champion was compared with follow it.

        Another, such as the branch for small inputs, may work at sizes where that one does not. If no launch has that
        configuration, the target file is stale, and the first other one that the program ships stands in.
        """
        held = {each: self.program.shipped.values[each] for each in self.program.held}
        for values in (self.program.shipped.values, self.program.base.baseline, *self.program.base.also_shipped):
            shipped = replace(self.program.shipped, values=self.program.shipped.values | values | held)
            matches, staying = list[Match](), dict[Span, str]()
            for name, site in self._sites:
                try:
                    if not self._patch.may_write(site.span):
                        raise StaysError("it is not in the project's own files")
                    matches.append(self._matches(site, name, shipped))
                except StaysError as error:
                    staying[site.span] = error.args[0]
            if matches:
                self.staying = staying
                return matches
            self.staying = self.staying or staying
        return []

    def _tested_pointers(self) -> tuple[bool | None, ...]:
        """Edited code with wide loads needs offset pointers tested. If the loads are new, unknown ones too."""
        program = self.program
        if not loads_wide(program.new_code.users):
            return ()
        if self._champion.is_rewrite and not loads_wide(program.old_code.users):
            return True, None
        return (True,) if self._is_edited or self._is_template else ()

    def _plan_launches(self) -> None:
        program, champion, matches, tested = self.program, self._champion, self._all_matches(), self._tested_pointers()
        for span in (site.span for _, site in self._sites):
            if program.moves and span.owner in program.old_code.users:
                self._patch.missing(span, "the kernel launches itself here, and both launches would have to change.")
        exact = {each.site.span.owner for each in matches if each.is_exact}
        spans = [each.site.span for each in matches]
        for match in self._joined(matches):
            function, steps = match.site.span.owner, program.new_calls
            try:
                if not match.is_exact and function in exact and len(program.old_calls) == 1:
                    raise StaysError("another launch in that function is the one that was tuned")
                if not match.site.sees_definition and (names := self.build.names & program.build.defined.keys()):
                    raise StaysError(f"the kernel's own file may be compiled with another `{min(names)}`")
                steps = steps if champion.is_rewrite else [steps[program.old_calls.index(match.call)]]
                launch = LaunchEdit(match, champion, steps, tested, self.absorbed.get(match, ()), self.build)
                launch.lengths = list(lengths(match, champion, spans))
                if launch.lengths and launch.keeps_old_launch:
                    raise StaysError("the length of one of its buffers would have to depend on the guard")
                self.launches.append(launch)
            except StaysError as error:
                self.staying[match.site.span] = error.args[0]
        if len(self.program.old_calls) > 1 and not champion.is_rewrite:
            self._require_whole_sequences()

    def _joined(self, matches: list[Match]) -> list[Match]:
        """A rewrite takes the place of a whole sequence, so its last launch stands for all."""
        count = len(self.program.old_calls)
        if count == 1 or not self._champion.is_rewrite:
            return matches
        ordered = sorted(matches, key=lambda each: each.site.span)
        for run in (ordered[at : at + count] for at in range(len(ordered))):
            statements = [each.site.node.parent for each in run]
            is_adjacent = all(a and a.next_named_sibling == b for a, b in itertools.pairwise(statements))
            is_plain = all(each.is_exact and not each.types for each in run)
            is_plain &= all(is_pure(self.program.code, span) for each in run for span in each.site.arguments)
            if [each.call for each in run] == self.program.old_calls and is_adjacent and is_plain:
                for each in run[:-1]:
                    run[-1].terms = each.terms | run[-1].terms
                    run[-1].passed.update(each.passed | run[-1].passed)
                self.absorbed[run[-1]] = run[:-1]
        joined = {*self.absorbed, *(each for run in self.absorbed.values() for each in run)}
        why = "the rewrite replaces a sequence, whose launches do not follow each other there"
        self.staying |= {match.site.span: why for match in matches if match not in joined}
        return list(self.absorbed)

    def _require_whole_sequences(self) -> None:
        """The launches of a sequence share buffers, so all of them follow or none does."""
        if not self.launches:
            return
        doubts, guards = dict(self.staying), {tuple(launch.tests) for launch in self.launches}
        for launch in self.launches:
            if launch.tests and len(guards) > 1:
                doubts[launch.site.span] = "its guard is not that of the sequence's other launches"
            elif launch.match.unproven or launch.match.types:
                doubts[launch.site.span] = "it cannot be shown to be the one that was tuned"
        for span, why in doubts.items():
            self._patch.missing(span, f"this launch is part of a sequence that has to change as a whole, and {why}.")
        for call in self.program.old_calls:
            if not any(launch.match.call == call for launch in self.launches) and not self.staying:
                problem = f"No launch of `{call.name}` was found, and the sequence has to change as a whole."
                self._patch.to_do.append(problem)

    def _no_launch(self, others: Sequence[str]) -> None:
        patch, champion = self._patch, self._champion
        wanted = ", then ".join(launch_text(champion.target, call, champion.params) for call in self.program.new_calls)
        wanted += f", only where {' and '.join(champion.condition)}" if champion.condition else ""
        for span, why in list(self.staying.items())[:LISTED]:
            patch.missing(span, f"this launch cannot follow, since {why}. The champion's launch is {wanted}.")
        problem = "the kernel is used here in a way that cannot be edited"
        patch.to_do += (f"{place}: {problem}. The champion's launch is {wanted}." for place in others[:LISTED])
        if not (self.staying or others):
            first = next((each.span for kernel in self.program.kernels.values() for each in kernel.declarations), None)
            place = patch.place(first) if first else os.path.relpath(self.program.base.tree.main, patch.folder)
            problem = f"no C++ file of the project launches this kernel, and its launch has to become {wanted}."
            patch.to_do.append(f"{place}: {problem}")

    def _say_what_stays(self, others: Sequence[str]) -> None:
        patch, guarded = self._patch, [launch.site.span for launch in self.launches if launch.is_guarded]
        runs = "runs the champion where its guard holds, and otherwise the old code"
        notes = [f"{patch.place(span)} {runs}." for span in guarded[:LISTED]]
        staying = [(patch.place(span), why) for span, why in list(self.staying.items())[:LISTED]]
        staying += ((place, "it is no launch that can be edited") for place in others[:LISTED])
        notes += (f"{place} keeps the old code, since {why}." for place, why in staying)
        more = sum(max(0, len(each) - LISTED) for each in (guarded, self.staying, others))
        patch.notes += [*dict.fromkeys(notes), *([f"So do {more} more places."] if more else [])]


def _rounds_down(written: str, sizes: Collection[str]) -> bool:
    """As `n // BLOCK` does, which leaves the rest out."""
    operations = (each for each in ast.walk(parse(written)) if isinstance(each, ast.BinOp))
    divisions = (each for each in operations if isinstance(each.op, ast.FloorDiv))
    dividends = (each.left for each in divisions if not Expression(each.left).names.isdisjoint(sizes))
    return any(not (isinstance(each, ast.BinOp) and isinstance(each.op, ast.Add | ast.Sub)) for each in dividends)
