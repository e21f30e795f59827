"""A campaign's handoff."""

import shlex
from collections.abc import Iterator

from ...records.base import describe
from ...records.campaign import Campaign, HotKernel
from ...records.trial import Interval
from ..task import markdown as md
from ..task.formatting import with_fix
from .program import findings, program_markdown, short_name
from .proof import proof_lines

_MOST_OWN, _MOST_OTHERS = 12, 3


def headline_of(campaign: Campaign) -> str:
    """Of one that has ended."""
    if campaign.error:
        return f"No result: {campaign.error.problem}."
    if campaign.state == "stopped":
        return "The campaign was stopped, so nothing is proven."
    if campaign.request.profile_only and campaign.profile:
        return " ".join(findings(campaign.profile)).replace("**", "")
    if not campaign.request.tune:
        written = [md.code(each.target) for each in campaign.kernels if each.target]
        each = "it" if len(written) == 1 else "each"
        return f"Wrote {', '.join(written)}. Replaying {each} gave the program's output."
    winners = [each for each in campaign.kernels if each.speedup]
    if not winners:
        return _without_a_gain(campaign)
    patched = [each for each in winners if each.in_patch]
    gains = ((short_name(each.kernel), each.speedup.estimate) for each in patched or winners if each.speedup)
    alone = "By itself " + ", and ".join(f"`{name}` is {speedup:.3f}x as fast" for name, speedup in gains)
    if not patched:
        return f"{alone}, but no complete patch could be made."
    if (proof := campaign.proof) is None:
        why = f": {campaign.unproven.problem}" if campaign.unproven else ""
        return f"{alone}, but the patch is not proven on the program{why}."
    if proof.failure:
        return f"{alone}, but the patch failed its proof: {proof.failure.problem}."
    inside = ", and ".join(f"`{each.kernel}` {_times(each.speedup)}" for each in proof.kernels)
    if not any(each.speedup.low > 1 for each in proof.kernels):
        seen = f": {inside}" if inside else ""
        return f"{alone}, and the patch keeps the program's results, but no gain showed inside the program{seen}."
    whole = (("GPU time", proof.gpu_speedup), ("wall time", proof.wall_speedup))
    program = " and ".join(f"{_times(speedup)} in {what}" for what, speedup in whole if speedup)
    sentences = [f"Faster, and proven on your program: {inside}.", *([f"The whole run: {program}."] if program else [])]
    sentences += (f"`{each.kernel}` is slower at {size}." for each in proof.kernels for size in each.slower_sizes)
    return " ".join(sentences)


def _times(speedup: Interval) -> str:
    return f"{speedup.estimate:.3f}x ({speedup.low:.2f} to {speedup.high:.2f})"


def _without_a_gain(campaign: Campaign) -> str:
    verdicts = [each.verdict for each in campaign.kernels if each.verdict]
    unsettled = [(each.kernel, each.obstacle) for each in campaign.kernels if each.target and each.obstacle]
    why = "".join(
        f" For `{short_name(kernel)}`, {obstacle.problem.removesuffix('.')}." for kernel, obstacle in unsettled[:1]
    )
    if not verdicts:
        return f"No kernel reached a verdict.{why}"
    count = f"{len(verdicts)} {'kernel' if len(verdicts) == 1 else 'kernels'}"
    rest = f" {len(unsettled)} more reached no verdict.{why}" if unsettled else ""
    if unsure := verdicts.count("inconclusive"):
        return f"No confirmed gain in {count}, of which {unsure} ended inconclusive.{rest}"
    return f"No real gain: in {count}, no candidate beat what you ship.{rest}"


def result_text(hot: HotKernel) -> str:
    """A few words for a table."""
    if hot.speedup:
        return f"{hot.speedup.estimate:.3f}x with {describe(hot.champion)}" + (" (no patch)" if hot.obstacle else "")
    if hot.verdict:
        return "inconclusive" if hot.verdict == "inconclusive" else "no real gain"
    if hot.state == "left_out":
        return f"part of {hot.kernel.library}" if hot.kernel.library else "left out"
    return "no verdict" if hot.obstacle else {"chosen": "waiting", "captured": "captured"}.get(hot.state, "tuning")


def listed_kernels(campaign: Campaign) -> list[HotKernel]:
    """All that were worked on, the project's other hot kernels, and the longest few of the rest."""
    own = [each for each in campaign.kernels if each.kernel.sources][:_MOST_OWN]
    others = [each for each in campaign.kernels if not each.kernel.sources][:_MOST_OTHERS]
    return [each for each in campaign.kernels if each.state != "left_out" or each in own or each in others]


def campaign_markdown(campaign: Campaign) -> str:
    if campaign.request.profile_only and campaign.profile:
        return program_markdown(campaign.profile)
    kernels = listed_kernels(campaign)
    rest = [each.kernel.share for each in campaign.kernels if each not in kernels]
    rows = [
        (
            f"{each.kernel.share:.1%}",
            md.code(short_name(each.kernel)),
            result_text(each),
            each.task_id or (md.code(each.target) if each.target else ""),
        )
        for each in kernels
    ]
    spent = f"All this took {campaign.seconds:.0f} s, with {campaign.program_seconds:.0f} s in its builds and runs."
    return md.document(
        f"# Campaign {campaign.id}: {md.text(md.code(shlex.join(campaign.request.command)))}",
        f"**{md.text(campaign.headline or campaign.activity)}**",
        md.table(("Share", "Kernel", "Result", "Task" if campaign.request.tune else "Target"), rows),
        f"The other {len(rest)} kernels take {sum(rest):.1%} of the GPU's time." if rest else "",
        md.section("The program", " ".join([*findings(campaign.profile), spent])) if campaign.profile else "",
        md.section("Kernels", md.bullets(line for each in kernels for line in _kernel_lines(each))),
        md.section("The patch", md.fenced(campaign.diff.splitlines(), "diff")) if campaign.patched_tasks else "",
        md.section("The proof", md.bullets(proof_lines(campaign.proof))) if campaign.proof else "",
        md.section("Next", md.bullets(_next_steps(campaign))),
    )


def _kernel_lines(hot: HotKernel) -> Iterator[str]:
    if hot.kernel.library:
        return
    sentences = [hot.headline] if hot.headline else []
    if hot.target:
        sizes = "; ".join(map(describe, hot.shapes))
        sentences.append(
            f"Its target is {md.code(hot.target)}, with {hot.data_bytes / 2**20:,.1f} MiB of data at {sizes}"
        )
    sentences += (*([with_fix(hot.obstacle)] if hot.obstacle else []), *hot.notes)
    if sentences:
        yield f"{md.code(short_name(hot.kernel))}: " + " ".join(map(_sentence, sentences))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}"


def _next_steps(campaign: Campaign) -> Iterator[str]:
    if campaign.live:
        return
    if campaign.error and campaign.error.fix:
        yield _sentence(campaign.error.fix)
    if not campaign.request.tune:
        targets = (shlex.quote(each.target) for each in campaign.kernels if each.target)
        yield from (f"Read it over, then `mctl tune {target}`." for target in targets)
    elif campaign.is_applied:
        yield "The patch has been applied to your files."
    elif campaign.proof and campaign.proof.failure:
        yield from [_sentence(campaign.proof.failure.fix)] if campaign.proof.failure.fix else []
    elif campaign.patched_tasks and campaign.proof:
        yield f"`mctl apply {campaign.id}` writes the patch. Your files have not changed."
    elif campaign.patched_tasks:
        fix = f" First, {campaign.unproven.fix}." if campaign.unproven and campaign.unproven.fix else ""
        yield f"`mctl apply {campaign.id}` proves the patch, and writes it if it holds.{fix}"
    if tasks := [each.task_id for each in campaign.kernels if each.task_id]:
        yield f"`mctl handoff {tasks[0]}` gives a task's evidence, and `mctl brief {tasks[0]}` what a rewrite needs."
