"""A table by shape as a C++17 header."""

import re
from collections.abc import Iterator, Sequence

from ...kernels.expr import Expression
from ...kernels.patch.cuda.card import card_function, string_literal
from ...kernels.patch.cuda.cpp_expressions import StaysError, as_cpp, conjunction
from ...kernels.patch.expected_launch import calls, launch_text
from ...records.base import Configuration, Value, spell
from ...records.errors import InputError
from ...records.table import SizeTest
from .base import Export
from .table_subject import TableSubject, comment

_DISPATCH = """\
// Calls `launch` with a std::integral_constant that holds the index, so that its values can be template arguments:
//   dispatch(choose(sizes), [&](auto index) { constexpr Config c = configs[decltype(index)::value]; ... });
template <int Index = 0, class Launch>
void dispatch(int index, Launch&& launch) {
  if constexpr (Index + 1 < count) {
    if (index != Index) return dispatch<Index + 1>(index, launch);
  }
  launch(std::integral_constant<int, Index>{});
}"""


def table_header(found: TableSubject, stem: str) -> Export:
    table, target = found.table, found.result.target()
    rows = {1: found.baseline} | {each.trial: each.params for each in table.configurations}
    shapes = [each.shape for each in table.entries]
    read = {*table.sizes, *(n for each in table.configurations for c in each.condition for n in Expression(c).names)}
    sizes = {name: _type([each[name] for each in shapes]) for name in shapes[0] if name in read}
    fields = {name: _type([each[name] for each in rows.values()]) for name in found.baseline}
    signature = ", ".join(f"{kind} {_name(name)}" for name, kind in sizes.items())
    arguments, names = ", ".join(map(_name, sizes)), list(map(_name, (*fields, *sizes)))
    card_test, card_lines = card_function(found.card)

    def row(trial: int, params: Configuration) -> Iterator[str]:
        launches = (f"Launch {launch_text(target, call, params)}." for call in calls(target)) if target else ()
        remark = " ".join(["The baseline." if trial == 1 else f"Trial {trial}.", *launches])
        yield from comment("  //", [remark])
        yield f"  {{{', '.join(_literal(params[name], kind) for name, kind in fields.items())}}},"

    lines = [
        *comment("//", [found.standing]),
        *("#pragma once", "", "#include <string_view>", "#include <type_traits>", ""),
        *("#if __has_include(<cuda_runtime_api.h>)", "#include <cuda_runtime_api.h>", "#endif", ""),
        *(line for name in names for line in (f'#pragma push_macro("{name}")', f"#undef {name}")),
        *("", "#ifdef CUDART_VERSION", *card_lines, "#endif", ""),
        f"namespace {_name(stem)} {{",
        "",
        f"constexpr std::string_view card = {string_literal(found.card)};",
        f"constexpr std::string_view compiler = {string_literal(found.compiler)};",
        *("", "struct Config {", *(f"  {kind} {_name(name)};" for name, kind in fields.items()), "};", ""),
        f"constexpr int baseline = 0, count = {len(rows)};",
        "constexpr Config configs[count] = {",
        *(line for trial, params in rows.items() for line in row(trial, params)),
        *("};", "", "// The index in `configs` for these sizes, on the card of that name."),
        f"constexpr int choose_on(std::string_view card_name, {signature}) {{",
        "  if (card_name != card) return baseline;",
        *_branches(found, list(rows)),
        *("  return baseline;", "}", "", "#ifdef CUDART_VERSION", "// The same, on the current device."),
        f"inline int choose({signature}) {{ return {card_test} ? choose_on(card, {arguments}) : baseline; }}",
        *("#endif", "", _DISPATCH, "", f"}}  // namespace {_name(stem)}", ""),
        *(f'#pragma pop_macro("{name}")' for name in names),
    ]
    return Export(("\n".join(lines) + "\n").encode(), found.notes)


def _branches(found: TableSubject, trials: Sequence[int]) -> Iterator[str]:
    table, environment = found.table, found.result.task.environment
    known: Configuration = (
        {"sm_count": environment.device.limits.sm_count} if environment and environment.device else {}
    )
    names = {name: _name(name) for name in table.entries[0].shape}
    for branch in (each for each in table.rule if each.trial != 1):
        try:
            needs = [as_cpp(Expression(each), known, names, 2) for each in table.configuration(branch.trial).condition]
        except StaysError as error:
            raise InputError(
                f"a condition has no form in C++: {error}", "change the restriction, and tune again"
            ) from None
        yield f"  if ({conjunction([*map(_test, branch.when), *needs])}) return {trials.index(branch.trial)};"


def _test(test: SizeTest) -> str:
    return f"{_name(test.size)} {test.relation} {_literal(test.value, _type([test.value]))}"


def _type(values: Sequence[Value]) -> str:
    kinds = set(map(type, values))
    if str in kinds:
        return "std::string_view"
    if float in kinds:
        return "double"
    return "bool" if kinds == {bool} else "long long"


def _literal(value: Value, kind: str) -> str:
    return string_literal(spell(value)) if kind == "std::string_view" else spell(value)


def _name(text: str) -> str:
    plain = re.sub(r"\W", "_", text, flags=re.ASCII)
    return plain if plain.isidentifier() else f"table_{plain}"
