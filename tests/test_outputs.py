"""What the commands print for a seeded task of each kind, held against stored copies.

`pytest tests/test_outputs.py --snapshot-update` renews the copies after a change that users should see.
"""

import json
import re
from pathlib import Path

import pytest

from mctl import __version__
from mctl.agent.tools.table import TOOLS
from mctl.cli import wiring
from mctl.cli.app import command_line
from mctl.records.errors import MctlError
from support.commands import write_commands
from support.simulated import Simulated
from support.targets import write_target

STORED = Path(__file__).with_name("outputs")
REPORTS = ["handoff", "decisions", "validation", "diagnose", "constraints", "trials", "trials --json", "status --json"]
REPORTS += [f"export {kind} -" for kind in ("header", "flags", "csv", "markdown", "t4")] + ["apply --dry-run"]
PREAMBLE = "#ifndef V\n#define V 1\n#endif"
LAUNCH = "void run(const float* x, float* y, int n) { k<<<(n + 127) / 128, 128>>>(x, y, n); }\n"
MASKS = [
    (r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00)?|\b\d\d:\d\d:\d\d\b", "TIME"),
    # Not after a decimal point, since a duration may have just twelve decimals.
    (r"(?<!\d\.)\b(?=\d*[a-f]|\d{8}\b|\d{12}\b)([0-9a-f]{8}|[0-9a-f]{12}|[0-9a-f]{16}|[0-9a-f]{64})\b", "ID"),
    (r'("(\w*seconds\w*|used|revision|cores|python|platform|host|cpu|compilation_time)": )("[^"]*"|[\d.e-]+)', r"\1_"),
    (r"[\d.]+ of [\d.]+ s\b|[\d.]+ minutes in all|\d+ cores?\b|\d+ at (a time|once)", "_"),
    (r"\d+ probes", "_ probes"),  # A rewrite's author must not be able to know them, so they follow no seed.
    (r"(?<=,)\d+\.\d+(e-\d+)?(?=,ID,)", "_"),  # A build's seconds, in a CSV.
    (re.escape(__version__), "VERSION"),
]


def kernel(folder):
    write_target(folder, "y[i] = V;", "V = [1, 2, 3, 4]", preamble=PREAMBLE, top='compiler = "nvrtc"')
    (folder / "main.cu").write_text(f'#include "k.cu"\n{LAUNCH}')


def replayed(folder):
    rows = (f"{a},{b},{1 + (a - 5) ** 2 / 8 + b / 16},ok\n" for a in range(8) for b in range(4))
    (folder / "r.csv").write_text(f"A,B,time_ms,status\n{''.join(rows)}9,0,,compile_failed\n")
    return "r.csv --trials 12", []


def compile_only(folder):
    kernel(folder)
    return "k.toml --objective registers --arch sm_90", []


def measured(folder):
    kernel(folder)
    return "k.toml", ["brief", "compare k.toml --set V=4 --approve all"]


def rewritten(folder):
    kernel(folder)
    keys = "params = { V = [5, 6] }\nbaseline = { V = 5 }"
    (folder / "new.cu").write_text(f"/* mctl\n{keys}\n*/\n{(folder / 'k.cu').read_text()}")
    return "k.toml", ["submit new.cu --approve all", "rewrites", "decisions", "brief", "apply --dry-run"]


def command(folder):
    write_commands(folder)
    return "tune.toml", []


@pytest.fixture
def compare(request, tmp_path):
    def compare(name, text):
        text = text.replace(str(tmp_path), "PROJECT").replace("\r\n", "\n")
        for pattern, mask in MASKS:
            text = re.sub(pattern, mask, text)
        if request.config.getoption("--snapshot-update"):
            (STORED / name).write_text(text)
        assert text == (STORED / name).read_text()

    return compare


@pytest.mark.parametrize("kind", [replayed, compile_only, measured, rewritten, command], ids=lambda kind: kind.__name__)
def test_a_seeded_task_prints_what_is_stored(kind, compare, tmp_path, monkeypatch, capsys):
    world = Simulated(lambda v: 1 / v, slots=1, error=lambda v: "k.cu(3): error: too large" if v == 2 else None)
    monkeypatch.setattr(wiring, "LocalBackend", lambda: world)
    monkeypatch.chdir(tmp_path)
    target, more = kind(tmp_path)
    printed = []
    for line in [f"plan {target}", f"tune {target} --approve all --json", *REPORTS, *more]:
        error = ""
        try:
            command_line([])(line.split(), standalone_mode=False)
        except MctlError as met:
            error = f"exit {met.exit_status}: {met}\n"
        printed.append(f"$ mctl {line}\n{capsys.readouterr().out}{error}")
    compare(f"{kind.__name__}.txt", "\n".join(printed))


def test_the_tools_are_described_as_stored(compare):
    described = {name: [tool.description, tool.effect, tool.schema()] for name, tool in TOOLS.items()}
    compare("tools.json", json.dumps(described, indent=1) + "\n")
