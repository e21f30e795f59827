"""The panes that are only read: which parameters mattered, the handoff, and the decisions."""

from textual.app import ComposeResult
from textual.containers import VerticalScroll

from ...control.reports.pages import handoff_markdown
from ...records.base import spell
from ...records.handoff import Handoff
from ...records.objectives import OBJECTIVES
from ..state.effects import FEWEST_TRIALS
from ..state.view_models import TaskView
from ..widgets.markdown import Prose
from ..widgets.rows import Row, RowList
from ..widgets.text import ACCENT, KIND, MUTED, clean, evidence_label

_WAITING = "A task writes its handoff when it ends, however it ends."
_LISTED_VALUES = 4
_METHOD = (
    "A bar is the share of the variation in score that the parameter explains by itself; under it is the best score "
    "seen with each value. The search chose these trials, so read this as a guide, not as an experiment."
)


def _effect_rows(task: TaskView) -> list[Row]:
    rows, objective = [], task.plan.objective
    titles: dict[int | None, str] = {each.id: f"Rewrite #{each.id}, {each.name}" for each in task.lineage}
    titles |= {None: "The source"} if titles else {}
    for effect in task.effects:
        if title := titles.pop(effect.rewrite, None):
            heading = Row(text=title, style=f"bold {ACCENT}", code=True)
            rows += [Row(), heading] if rows else [heading]
        if effect.share is None:
            why = "only one value was tried" if len(effect.best_by_value) == 1 else "no value was tried twice"
            rows.append(Row(effect.name, why, MUTED))
            continue
        values = [
            f"{spell(value) or 'default'}: {OBJECTIVES[objective].text(best)}" for value, best in effect.best_by_value
        ]
        more = [f"and {len(values) - _LISTED_VALUES} more"] if len(values) > _LISTED_VALUES else []
        rows.append(Row(effect.name, f"{effect.share:.0%}", label_style="bold", share=effect.share))
        rows.append(Row("", ",  ".join(values[:_LISTED_VALUES] + more), MUTED))
    return rows


class EffectsPane(VerticalScroll):
    """This pane ranks the parameters by their effect on the score."""

    def compose(self) -> ComposeResult:
        yield RowList(id="effects")
        yield RowList(id="method")

    def show(self, task: TaskView | None) -> None:
        title = "Which parameters mattered" + (f": {evidence_label(task.status)}, unconfirmed" if task else "")
        if title != self.border_title:
            self.border_title = title
        rows = _effect_rows(task) if task else []
        self.query_one("#effects", RowList).draw(rows)
        note = [Row(), Row(text=_METHOD, style=MUTED)]
        waiting = [Row(text=f"This needs at least {FEWEST_TRIALS} trials with a score.", style=MUTED)]
        self.query_one("#method", RowList).draw(note if rows else waiting)


class HandoffPane(VerticalScroll):
    """This pane shows an ended task's handoff."""

    BORDER_TITLE = "Handoff"
    _handoff: Handoff | None = None

    def compose(self) -> ComposeResult:
        yield Prose(_WAITING)

    def show(self, task: TaskView | None) -> None:
        if (handoff := task.handoff if task else None) == self._handoff:
            return
        self._handoff = handoff
        self.border_title = f"Handoff: {KIND[handoff.evidence]}" if handoff and handoff.baseline else "Handoff"
        self.border_subtitle = "/copy  /save" if handoff else None
        self.query_one(Prose).update(clean(handoff_markdown(handoff)) if handoff else _WAITING)
        self.scroll_home(animate=False)


class DecisionsPane(VerticalScroll):
    """This pane lists what was decided, why, and by whom."""

    BORDER_TITLE = "Decisions (UTC)"

    def compose(self) -> ComposeResult:
        yield RowList()

    def show(self, task: TaskView | None) -> None:
        rows = [
            row
            for each in (task.decisions if task else ())
            for row in (
                Row(f"{each.at:%b %d %H:%M:%S}", each.what, "bold"),
                Row("", f"{each.why.removesuffix('.')}; by {each.by}", MUTED),
            )
        ]
        self.query_one(RowList).draw(rows or [Row(text="Nothing has been decided yet.", style=MUTED)])
