"""The tree of a task's rewrites, over the verdict, the diagnosis and the diff of the one that is chosen."""

from collections.abc import Iterator, Mapping, Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from ...control.task.formatting import score_text
from ...records.base import describe
from ...records.handoff import Descendant, Standing
from ...records.plan import Plan
from ...records.rewrite import without_mark
from ..state.view_models import TaskView
from ..widgets.rows import Row, RowList, ScrollingRows, diff_rows, diff_size
from ..widgets.text import ACCENT, BAD, GOOD, MUTED, WARN, evidence_label, plain

_NONE = "No rewrite yet. /brief tells an author what they need, and /submit FILE tries the new code."
_WIDEST_NAME = 40
_STYLES: Mapping[Standing, str] = {
    "waiting": WARN,
    "running": ACCENT,
    "not approved": WARN,
    "failed": BAD,
    "suspect": BAD,
    "lost": "",
    "promoted": GOOD,
}


def branches(
    lineage: Sequence[Descendant], under: int | None = None, stem: str = ""
) -> Iterator[tuple[str, Descendant]]:
    """Each with the lines that lead to it. A repair hangs under what it repairs, and any other under its parent."""
    children = [each for each in lineage if (each.repairs or each.parent) == under]
    for each in children:
        last = each is children[-1]
        yield stem + ("└ " if last else "├ "), each
        yield from branches(lineage, each.id, stem + ("  " if last else "│ "))


def _champion_of(lineage: Sequence[Descendant]) -> int | None:
    return next((each.id for each in reversed(lineage) if each.standing == "promoted"), None)


def result_text(rewrite: Descendant) -> str:
    """Many a reason begins by naming the standing, as `compile failed` does."""
    named = rewrite.standing in ("not approved", "suspect") or rewrite.failure in ("compile_failed", "launch_failed")
    return rewrite.reason if named else f"{rewrite.standing}, {rewrite.reason}"


def _rewrite_rows(rewrite: Descendant, plan: Plan) -> list[Row]:
    rows = [Row("Result", result_text(rewrite), f"bold {_STYLES[rewrite.standing]}")]
    if best := rewrite.best:
        sure = "" if rewrite.speedup else ", unconfirmed" if plan.evidence == "measured" else ", unchecked"
        params = describe(without_mark(best.params)) if without_mark(best.params) else "no parameters"
        rows.append(Row("Best", f"{score_text(best.score, plan.objective)}{sure}; trial {best.trial}, {params}"))
    rows += (row for row in (Row("Diagnosis", rewrite.diagnosis), Row("Advice", rewrite.recommendation)) if row.text)
    author = f"a model ({rewrite.by})" if rewrite.model_written else rewrite.by
    repairs = f", to repair #{rewrite.repairs}" if rewrite.repairs else ""
    rows.append(Row("From", f"{author}{repairs}; {rewrite.language}, pass {rewrite.pass_id}", MUTED))
    size = diff_size(rewrite.diff) if rewrite.diff else "no change to the code"
    return [*rows, Row("Diff", f"{size}, against {rewrite.parent_name}", MUTED), *diff_rows(rewrite.diff)]


def _options(task: TaskView) -> list[Option]:
    tree, champion = list(branches(task.lineage)), _champion_of(task.lineage)
    names = [
        plain(stem, MUTED)
        + f"#{each.id} "
        + plain("repair: " if each.repairs else "", MUTED)
        + plain(each.name, "bold")
        for stem, each in tree
    ]
    root = plain(task.plan.target.rpartition("/")[2], "bold")
    width = min(_WIDEST_NAME, max(each.cell_length for each in (root, *names)))

    def line(name: Content, result: Content, leads: bool) -> Content:
        mark = plain("  champion" if leads else "", f"bold {GOOD}")
        return name.truncate(width, ellipsis=True, pad=True) + "  " + result + mark

    def result(each: Descendant) -> Content:
        figures = [score_text(each.best.score, task.plan.objective)] if each.best and each.standing != "failed" else []
        figures += [f"{each.speedup.estimate:.3f}x"] if each.speedup else []
        return plain(f"{each.standing:<12} ", _STYLES[each.standing]) + "  ".join(figures)

    # What the first rewrite had to beat: the source at the best of its own parameters.
    first = task.lineage[0].pass_id
    scores = (x.finalist if x.promoted and x.id < first else x.baseline for x in task.passes[::-1] if x.id <= first)
    beaten = next(filter(None, scores), None)
    start = plain(f"{'the source':<12} ", MUTED) + (score_text(beaten.score, task.plan.objective) if beaten else "")
    return [
        Option(line(root, start, champion is None), disabled=True),
        *(
            Option(line(name, result(each), each.id == champion), str(each.id))
            for name, (_, each) in zip(names, tree, strict=True)
        ),
    ]


class LineageTree(OptionList):
    """The tree lists the rewrites, each under its parent, for the user to choose one."""

    BINDINGS = [
        Binding(key, f"read('{move}')", show=False)
        for key, move in (("pageup", "page_up"), ("pagedown", "page_down"), ("home", "home"), ("end", "end"))
    ]
    HINTS = (("↑↓", "choose"), ("PgUp PgDn", "read its diff"), ("^t", "next view"), ("esc", "back"))

    def action_read(self, move: str) -> None:
        getattr(self.query_ancestor(LineagePane).body, f"scroll_{move}")(animate=False)


class LineagePane(Vertical):
    """This pane shows the tree, and below it the chosen rewrite."""

    BORDER_TITLE = "Rewrites"
    _view: TaskView | None = None
    _drawn: object = ()
    _chosen: int | None = None

    def compose(self) -> ComposeResult:
        yield LineageTree(compact=True)
        self.body = ScrollingRows()
        yield self.body

    def show(self, task: TaskView | None) -> None:
        if (drawn := task and (task.status.task_id, task.lineage, task.passes)) == self._drawn:
            return
        before, self._view, self._drawn = self._view, task, drawn
        tree, lineage = self.query_one(LineageTree), task.lineage if task else ()
        tree.set_options(_options(task) if task and lineage else [])
        if task is None or not lineage:
            self.border_title, self.body.border_title, self._chosen = self.BORDER_TITLE, None, None
            self.query_one(RowList).draw([Row(text=_NONE, style=MUTED)])
            return
        self.border_title = f"Rewrites: {evidence_label(task.status)}; gains are over the parent"
        # On the newest, the choice moves on with each that arrives. Anywhere else it stays.
        earlier = before.lineage if before and before.status.task_id == task.status.task_id else ()
        held = self._chosen if earlier and self._chosen != earlier[-1].id else None
        chosen, self._chosen = held or lineage[-1].id, self._chosen if earlier else None
        tree.highlighted = tree.get_option_index(str(chosen))
        self._choose(chosen)

    def on_option_list_option_highlighted(self) -> None:
        # Not the event's own option: the tree may have been drawn again since.
        if (option := self.query_one(LineageTree).highlighted_option) and option.id:
            self._choose(int(option.id))

    def _choose(self, number: int) -> None:
        assert self._view is not None
        rewrite = next(each for each in self._view.lineage if each.id == number)
        self.body.border_title = plain(f"#{number} {rewrite.name}")
        self.query_one(RowList).draw(_rewrite_rows(rewrite, self._view.plan))
        if number != self._chosen:
            self._chosen = number
            self.body.scroll_home(animate=False)
