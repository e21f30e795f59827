"""Guidance, as Markdown."""

from collections.abc import Sequence

from ...records.base import spell
from ...records.guidance import Guidance, GuidedPass, Suggestion
from ..task import markdown as md


def _suggestions(suggestions: Sequence[Suggestion]) -> str:
    def line(each: Suggestion) -> str:
        values = ", ".join(md.code(spell(value)) if value != "" else "the default" for value in each.values)
        return f"- **{md.text(each.name)}**: {md.text(values)}. {md.text(f'{each.why} {each.caution}')}"

    return "\n".join(map(line, suggestions))


def _pass(number: int, step: GuidedPass) -> str:
    lines = [f"Run {md.code(step.command)}", *(f"Expect {each}" for each in step.expected_evidence), step.then]
    return f"{number}. **{md.text(step.what)}**\n" + "\n".join(f"   - {md.text(each)}" for each in lines)


def guidance_markdown(guidance: Guidance) -> str:
    budget = f"At most {guidance.trials} trials and {guidance.minutes:g} minutes in all. Each pass needs your approval."
    others = ", ".join(map(md.code, guidance.other_kernels))
    return md.document(
        f"# Guidance for {md.text(md.code(guidance.kernel))} in {md.text(guidance.path)}",
        md.text(guidance.summary),
        others
        and md.text(f"There are also {others}. `mctl profile -- COMMAND` shows which takes your program's time."),
        md.section("Evidence", md.bullets(guidance.evidence)),
        md.section("Not known yet", md.bullets(guidance.missing)),
        md.section("Parameters", _suggestions(guidance.parameters)),
        md.section("Compiler flags", _suggestions(guidance.flags)),
        md.section("Left out", md.bullets(f"{md.code(each.name)}: {each.why}" for each in guidance.left_out)),
        md.section("Additions to the target file", guidance.additions and md.fenced(guidance.additions.splitlines())),
        md.section("Budget and passes", budget, "\n".join(_pass(*each) for each in enumerate(guidance.passes, 1))),
    )
