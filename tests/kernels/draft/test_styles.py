"""Kernels of different styles, from the source to a task, with nothing filled in but shapes and the launch."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from mctl.control.project.init import TargetDrafter
from mctl.kernels.load.target import read_target
from support.backends import EmulatedBackend
from support.targets import run_task

pytestmark = pytest.mark.slow

STYLES = Path(__file__).parent / "styles"


@dataclass
class Style:
    arguments: str
    """Each one's dtype, and its role unless that is `in`."""
    baseline: dict
    fill: dict = field(default_factory=dict)
    """What takes the place of each blank outside [baseline]."""
    kernel: str | None = None
    trials: int = 1
    """None runs where the emulated driver cannot: it has only a part of CUDA."""

    @property
    def unshipped(self):
        """The block sizes, which only a launch could tell."""
        return [name for name in self.baseline if name.startswith(("THREADS", "block_size"))]


CASES = {
    "plain.cu": Style("int32 float32 float32 float32 float32:inout", {"THREADS": 256}, {"shapes.n": [1000]}),
    "templated.cuh": Style(
        "float32:out float32 uint64",
        {"ITEMS_PER_THREAD": 4, "THREADS": 256},
        {"shapes.count": [1000], "launch.grid": ["ceil_div(count, THREADS * ITEMS_PER_THREAD)"]},
    ),
    "macros.cu": Style(
        "float32:out float32 int32",
        {"UNROLL": 2, "BLOCK_SIZE": 128},
        {"args.in.shape": ["n + 6"], "shapes.n": [1000]},
    ),
    "with_main.cu": Style("float64 float64 float64:out int32", {"threads": 128}, trials=2),
    "matrix.cu": Style(
        "float32 float32 float32:out int64 int64 int64",
        {"THREADS_X": 32, "THREADS_Y": 8},
        {"shapes.M": [20], "shapes.N": [33], "shapes.K": [7]},
    ),
    "histogram.cu": Style(
        "uint8 uint32:inout int32", {"THREADS": 256}, {"args.counts.shape": [256], "shapes.n": [999]}
    ),
    "by_value.cu": Style("struct float32:out float32", {"THREADS": 256}, {"shapes.count": [300]}),
    "overloads.cu": Style(
        "float32 float32:out int32",
        {"THREADS": 256},
        {"shapes.n": [1000]},
        kernel="negate(float*, float*, int)",
    ),
    "left_to_the_build.cu": Style("float32:out", {"block_size_x": 256}, {"shapes.length": [1000]}),
    "halves.cu": Style(
        "bfloat16 float16 float8_e4m3:out float16 int32", {"THREADS": 256}, {"shapes.n": [1000]}, trials=0
    ),
    "dynamic_shared.cu": Style(
        "float32:out float32 int32 int32",
        {"THREADS": 256},
        {
            "args.sums.shape": ["rows"],
            "args.matrix.shape": ["rows * cols"],
            "shapes.rows": [10],
            "shapes.cols": [999],
            "launch.grid": ["rows"],
            "launch.shared_bytes": ["4 * THREADS"],
        },
        trials=0,
    ),
    "tiled.cu": Style(
        "float32 float32:out int32 int32", {"TILE": 16}, {"shapes.width": [50], "shapes.height": [30]}, trials=0
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_draft_needs_only_shapes_and_the_launch_size(tmp_path, project, name):
    style, source = CASES[name], Path(shutil.copy(STYLES / name, tmp_path))
    draft = TargetDrafter(project, source, style.kernel, None).draft(pytest.fail, ["compile"])
    fill = style.fill | {f"baseline.{name}": [style.baseline[name]] for name in style.unshipped}
    assert (draft.check, draft.detail, set(draft.blanks)) == ("passed", "", set(fill))
    assert all(key.startswith(("shapes.", "launch.")) or key.endswith(".shape") for key in style.fill)
    text = draft.text.partition("\n")[2]
    for value in (value for key in draft.blanks for value in fill[key]):
        text = text.replace('"?"', f'"{value}"' if isinstance(value, str) else str(value), 1)
    draft.path.write_text(text)
    target = read_target(draft.path)
    hints = dict.fromkeys(target.bound("hint"), 0)
    described = (f"{each.dtype or 'struct'}:{each.role}".removesuffix(":in") for each in target.file.args)
    assert (" ".join(described), target.baseline) == (style.arguments, style.baseline | hints)
    if style.trials:
        trials = run_task(EmulatedBackend(), draft.path, trials=style.trials).trials
        assert [each.status for each in trials] == ["ok"] * style.trials
