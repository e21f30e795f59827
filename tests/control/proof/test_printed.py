import pytest

from mctl.control.proof.printed import likeness

RENAMED = frozenset({("16", "32")})


@pytest.mark.parametrize(
    ("first", "second", "patched", "outcome"),
    [
        ("sum 12.5000\ntook 1.2 ms", "sum 12.5000\ntook 1.3 ms", "sum 12.5001\ntook 980 us", "same"),
        ("time 1.2 ms, sum 12.50", "time 1.3 ms, sum 12.50", "time 1.0 ms, sum 12.60", "differs"),
        ("Elapsed: 0.01", "Elapsed: 0.01", "Elapsed: 0.00", "same"),
        ("(0.04) s, ( 90.1) GFLOPS", "(0.04) s, ( 91.0) GFLOPS", "(0.03) s, (110.0) GFLOPS", "same"),
        ("3 passed in 1.5s", "3 passed in 1.6s", "2 passed in 1.1s", "differs"),
        ("max error 1.2e-07", "max error 1.2e-07", "max error 9.5e-07", "same"),
        ("max error 1.2e-07", "max error 1.2e-07", "max error 0.31", "differs"),
        ("3.0 0.000010 -2.0", "3.0 0.000010 -2.0", "3.0 0.000020 -2.0", "same"),
        ("count 1000000", "count 1000000", "count 1000001", "differs"),
        ("blocks: [463]\n7 8", "blocks: [463]\n7 8", "blocks: [101]\n7 8", "same"),
        ("size 16 X 16", "size 16 X 16", "size 32 X 32", "same"),
        ("16 4", "16 4", "32 4", "differs"),
        ("a\nb", "a\nb", "a", "differs"),
        ("result: yes", "result: yes", "result: no", "differs"),
        ("value 0.5", "value 0.5", "value nan", "differs"),
        ("config 1: 2 ms\nconfig 2: 3 ms\nok", "config 1: 2 ms\nconfig 2: 3 ms\nok", "ok", "same"),
        ("k.py:45: a warning", "k.py:45: a warning", "k.py:48: a warning", "same"),
        ("at 0x7f00", "at 0x7fa0", "at 0x7e10", "same"),
        ("sum 0.25", "sum 0.75", "sum 0.50", "unrepeatable"),
        ("a", "a\nb", "c", "unrepeatable"),
    ],
)  # fmt: skip
def test_only_timings_launch_sizes_and_rounding_may_differ(first, second, patched, outcome):
    assert likeness([first, second], [patched, patched], 1e-4, RENAMED).outcome == outcome


def test_one_wrong_run_is_enough_and_its_line_is_named():
    found = likeness(["a\n1.0"] * 3, ["a\n1.0", "a\n2.0", "a\n1.0"], 1e-4)
    assert (found.outcome, found.line) == ("differs", 2)
