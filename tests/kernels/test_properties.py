"""Whatever a file holds, a reader gives a sound result or an error for the user, and never a traceback."""

import contextlib
import json
import math
import shutil
import tomllib
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mctl.kernels.examples import examples
from mctl.kernels.expr import MAX_BITS, Expression, ExpressionError
from mctl.kernels.formats.python_text import parse_values
from mctl.kernels.formats.recording import read_recording, write_recording
from mctl.kernels.load.target import read_target
from mctl.kernels.profile.report import read_report
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.trial import Trial
from support.mutations import mutated_bytes, mutated_tree

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
EXAMPLES = {example.name: example.path for example in examples()}
NAMES = {"a": 12, "b": -5, "zero": 0, "half": 0.5}
PYTHON = {"__builtins__": {"range": range, "list": list}, "min": min, "max": max, "ceil_div": lambda a, b: -(-a // b)}


def _larger(inner):
    binary = st.sampled_from(["+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", ">", ">=", "and", "or"])
    return st.one_of(
        st.builds("{} {} {}".format, inner, binary, inner),
        st.builds("({})".format, inner),
        st.builds("({} {})".format, st.sampled_from(["-", "+", "not"]), inner),
        st.builds("(({}) ** {})".format, inner, st.integers(-2, 3)),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "ceil_div"]), inner, inner),
    )


ARITHMETIC = st.recursive(st.sampled_from([*NAMES, "0", "1", "2", "7", "1024", "2.5"]), _larger, max_leaves=10)
TOKENS = [
    *NAMES,
    *"()[],+-*/%<>.'\"\\\n\0",
    "**",
    "//",
    " ",
    " if ",
    " else ",
    " for i in ",
    " or ",
    "not ",
    "min",
    "range",
]
TOKENS += ["9", "1e308", "0x" + "f" * 3900, "1j", "'text'", "None", "lambda:", "f'{a}'", "é", "\ud800"]
ANY_TEXT = st.lists(st.sampled_from(TOKENS), max_size=8).map("".join) | st.text()


@contextlib.contextmanager
def refusing_clearly(*kinds):
    try:
        yield
    except kinds as error:
        problem, fix = error.args
        assert problem and fix


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(HERE / "formats/files", tmp_path_factory.mktemp("properties") / "files")
    (folder / "b.bin").write_bytes(bytes(2048))
    return shutil.copytree(EXAMPLES["rmsnorm"].parent, folder, dirs_exist_ok=True)


@given(ARITHMETIC)
def test_an_expression_has_the_value_that_python_gives_it(text):
    try:
        expected = eval(text, {**PYTHON, **NAMES})
    except ZeroDivisionError:
        with pytest.raises(ExpressionError, match="divides by zero"):
            Expression(text)(NAMES)
        return
    try:
        value = Expression(text)(NAMES)
    except ExpressionError as error:
        assume("too large" not in error.args[0])
        raise
    assert (value, type(value)) == (expected, type(expected))


@given(ANY_TEXT)
def test_any_text_is_a_bounded_number_or_a_clear_error(text):
    with refusing_clearly(ExpressionError):
        expression = Expression(text)
        value = expression.number(dict.fromkeys(expression.names, 3) | NAMES)
        assert math.isfinite(value) and (isinstance(value, float) or abs(value) <= 2**MAX_BITS)
    with refusing_clearly(ExpressionError):
        assert all(isinstance(value, int | float | str) for value in parse_values(text))


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3), st.sampled_from(["i", "2**i", "i * i - 1", "i / 4"]))
def test_a_list_of_values_is_the_one_that_python_makes(ends, element):
    assume(ends[2])
    text = f"{ends} + [{element} for i in range{tuple(ends)} if i % 3] + list(range({ends[0]}))"
    assert parse_values(text) == eval(text, dict(PYTHON))


def assert_usable(target):
    assert target.space.violation(target.baseline) is None
    assert target.command("sm_90") and target.hashes
    assert len(target.launches(target.baseline)) in (0, len(target.cases))


@given(mutated_tree(tomllib.loads(EXAMPLES["rmsnorm"].read_text())))
def test_a_changed_target_is_usable_or_bad_input(folder, tables):
    with refusing_clearly(InputError):
        assert_usable(read_target(folder / "rmsnorm.toml", tables=tables))


@given(mutated_bytes(EXAMPLES["rmsnorm"].read_bytes()))
def test_a_damaged_target_file_is_usable_or_bad_input(folder, data):
    (folder / "damaged.toml").write_bytes(data)
    with refusing_clearly(InputError):
        assert_usable(read_target(folder / "damaged.toml"))


@given(st.one_of(mutated_tree(json.loads(path.read_text())) for path in sorted(HERE.glob("formats/files/*.json"))))
def test_a_changed_t1_file_is_usable_or_bad_input(folder, top):
    (folder / "changed.json").write_text(json.dumps(top))
    with refusing_clearly(InputError):
        assert_usable(read_target(folder / "changed.json"))


def assert_replays(path):
    with refusing_clearly(InputError):
        recording = read_recording(path)
        assert recording.outcome(recording.baseline).status == "ok"
        for key, (status, time_ms) in recording.rows.items():
            assert 0 < time_ms < math.inf if status == "ok" else time_ms is None
            assert len(key) == len(recording.names) > 0
            assert all(isinstance(value, int | str) or math.isfinite(value) for value in key)
        assert all(recording.values(name) for name in recording.names)


@given(mutated_bytes(b"# a card\ntile,mode,time_ms,status\n8,a,,run_failed\n16,a,1.5,ok\n32,true,0.25,ok\n"))
def test_a_damaged_recording_replays_or_is_bad_input(folder, data):
    (folder / "r.csv").write_bytes(data)
    assert_replays(folder / "r.csv")


_T4 = {"configuration": {"t": 1}, "invalidity": "correct", "times": {"runtimes": [2]}}
_KTT = {"Configuration": [{"Name": "t", "Value": 1}], "Status": "Ok", "TotalDuration": 2}
RESULTS = [
    {
        "tune_params_keys": ["t"],
        "cache": {"1": {"t": 1, "time": 2, "times": [2]}, "2": {"t": 2, "time": "ErrorConfig"}},
    },
    {"metadata": {"timeunit": "ms"}, "results": [_T4, {**_T4, "measurements": [{"name": "time", "value": 3}]}]},
    {"Metadata": {"TimeUnit": "Nanoseconds"}, "Results": [_KTT, {**_KTT, "TotalDuration": 4}]},
]


@given(
    st.one_of(map(mutated_tree, RESULTS)).map(lambda top: json.dumps(top).encode())
    | st.one_of(mutated_bytes(json.dumps(top, indent=0).encode()) for top in RESULTS)
)
def test_another_tuners_damaged_results_replay_or_are_bad_input(folder, data):
    (folder / "r.json").write_bytes(data)
    assert_replays(folder / "r.json")


VALUES = st.integers(-(2**63), 2**64) | st.floats(-1e6, 1e6) | st.sampled_from(["", "float4", "--a=1,2 --b", "a<b, c>"])


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=4, unique=True), st.floats(1e-4, 1e5))
def test_a_written_recording_reads_back(folder, rows, time_ms):
    trials = [
        Trial(id=number, pass_id=1, params={"a": a, "b": b}, status="ok", score=time_ms)
        for number, (a, b) in enumerate(rows, start=1)
    ]
    (path := folder / "written.csv").unlink(missing_ok=True)
    write_recording(path, trials, ["a card"])
    assert read_recording(path).rows == dict.fromkeys(rows, ("ok", pytest.approx(time_ms)))


@given(
    st.one_of(
        mutated_bytes((HERE / f"profile/reports/{name}.csv").read_bytes()) for name in ("raw-scaled", "details-metrics")
    )
)
def test_a_damaged_profile_gives_finite_counters_or_a_clear_error(folder, data):
    (folder / "report.csv").write_bytes(data)
    with refusing_clearly(InputError, InfrastructureError):
        kernels = read_report(folder / "report.csv")
        assert kernels
        assert all(0 <= value < math.inf for each in kernels for _, value in each if isinstance(value, float))
