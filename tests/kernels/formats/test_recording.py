import gzip

import pytest

from mctl.kernels.formats.recording import read_recording, write_recording
from mctl.records.errors import InputError
from mctl.records.plan import PlannedShape
from mctl.records.trial import Trial

CLEAN = "tile,mode,time_ms,status\n8,a,,run_failed\n16,a,1.5,ok\n32,b,0.25,ok\n"
ROWS = {(8, "a"): ("launch_failed", None), (16, "a"): ("ok", 1.5), (32, "b"): ("ok", 0.25)}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace("time_ms,status", '"Time (ms)",Status').encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("My sweep,,,\n,,,\n" + CLEAN.replace("\n", "\n\n").replace("ok", " OK ")).encode(),
    ],
)
def test_a_recording_as_people_save_it(tmp_path, data):
    (tmp_path / "r.csv").write_bytes(data)
    recording = read_recording(tmp_path / "r.csv")
    assert (recording.rows, recording.baseline) == (ROWS, {"tile": 16, "mode": "a"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time_ms", "time", "no `time_ms` column"),
        ("1.5", "fast", "line 3: time_ms is 'fast'"),
        ("1.5", "1e999", "line 3: time_ms is '1e999'"),
        ("tile,mode", "trial,evidence,fingerprint", "a table of trials from `mctl export csv`"),
        ("1.5", "-1", "line 3: time_ms is '-1'"),
        ("1.5", "1,5", "line 3: 5 cells under 4 columns"),
        ("1.5", '"1,500"', "line 3: `1,500` may be thousands"),
        ("32,b", "16,a", "line 4: tile=16 mode=a is recorded twice"),
        ("0.25,ok\n", "0.2", "line 4: the file ends in the middle of a row"),
        ("run_failed", "bad", "line 2: unknown status"),
        ("mode", "tile", "line 1: a column's name is repeated"),
    ],
)
def test_a_faulty_recording_names_its_line(tmp_path, old, new, message):
    (tmp_path / "r.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "r.csv")


@pytest.mark.parametrize(
    ("header", "last", "is_kept"),
    [
        ("tile,mode,time_ms,status\n8,a,2,ok", "Total,,1,", False),
        ("tile,mode,time_ms,status\n8,a,2,ok", "Summe,,1,", False),
        ("tile,mode,time_ms,status\n8,a,2,ok", ",,1,", False),
        ("tile,rows,time_ms\n8,4,2", "Min,,1", False),
        ("tile,rows,time_ms\n8,4,2", "8 Total,,1", False),
        ("tile,time_ms\n8,2", "Average,1", False),
        ("mode,time_ms,status\na,2,ok", "Grand Total,1,", False),
        ("carveout,time_ms\n50,2", "max,1", True),
        ("op,time_ms,status\nmax,2,ok", "sum,1,ok", True),
        ("mode,tile,time_ms\ntiled,8,2", "naive,,1", True),
        ("options,time_ms,status\n-O3,2,ok", ",1,ok", True),
        ("unroll,time_ms,status\n4,2,ok", ",1,ok", True),
    ],
)
def test_a_row_that_sums_up_others_is_no_configuration(tmp_path, header, last, is_kept):
    (tmp_path / "r.csv").write_text(f"{header}\n{last}\n")
    recording = read_recording(tmp_path / "r.csv")
    assert (len(recording.rows), "line 3" in recording.origin) == (1 + is_kept, not is_kept)


@pytest.mark.parametrize("name", ["r.csv", "r.csv.gz"])
def test_what_is_written_reads_back_and_is_never_overwritten(tmp_path, name):
    results = [("ok", 2.0, ""), ("wrong", None, "--a=1,2 --b"), ("pruned", None, "x"), ("interrupted", None, "y")]
    trials = [
        Trial(id=number, pass_id=1, params={"flag": True, "options": options}, status=status, score=score)
        for number, (status, score, options) in enumerate(results, start=1)
    ]
    assert write_recording(tmp_path / name, trials, ["a card"]) == 2
    with pytest.raises(InputError, match="exists"):
        write_recording(tmp_path / name, trials[:1], [])
    recording = read_recording(tmp_path / name)
    assert (recording.origin, recording.configurations()) == ("a card", [trial.params for trial in trials[:2]])


BY_SHAPE = "T,M,time_ms,status\n1,8,1,ok\n1,64,4,ok\n2,8,1,ok\n2,64,,wrong\n3,8,1,ok\n"


def test_shape_columns_give_each_configuration_a_time_on_each_shape(tmp_path):
    (tmp_path / "r.csv").write_text(f"# a card\n# shapes: M\n{BY_SHAPE}")
    recording = read_recording(tmp_path / "r.csv")
    assert (recording.origin, recording.names, recording.shapes) == ("a card", ("T",), ({"M": 8}, {"M": 64}))
    outcome = recording.outcome({"T": 1})
    assert (outcome.score, outcome.samples_ms) == (pytest.approx(2), {"M=8": (1,), "M=64": (4,)})
    assert (recording.outcome({"T": 2}).status, recording.outcome({"T": 3}), recording.incomplete) == ("wrong", None, 1)
    trials = [Trial(id=t, pass_id=1, params={"T": t}, **dict(recording.outcome({"T": t}))) for t in (1, 2)]
    shapes = [PlannedShape(label=f"M={m}", timed=True, launch="", sizes={"M": m}) for m in (8, 64)]
    write_recording(tmp_path / "again.csv", trials, ["a card"], shapes)
    again = read_recording(tmp_path / "again.csv")
    assert (again.rows, again.times_ms, again.shapes) == (recording.rows, recording.times_ms, recording.shapes)


@pytest.mark.parametrize(("line", "problem"), [("m", "names `m`, which is no column"), ("M, T", "none a parameter")])
def test_a_shapes_line_must_name_some_of_the_columns(tmp_path, line, problem):
    (tmp_path / "r.csv").write_text(f"# shapes: {line}\n{BY_SHAPE}")
    with pytest.raises(InputError, match=problem):
        read_recording(tmp_path / "r.csv")


@pytest.mark.parametrize(
    "text",
    [
        '"# a card",,\n"# shapes: M"," N",\nT,M,N,time_ms\n1,4096,2,1\n',
        '# a card\n"# shapes: M, N";;\nT;M;N;time_ms\n1;4\xa0096;2;1\n',
        "# a card\nT,M,N,time_ms\n # shapes: M, N\n1,4'096,2,1\n",
    ],
)
def test_shapes_survive_a_spreadsheet(tmp_path, text):
    (tmp_path / "r.csv").write_text(text)
    recording = read_recording(tmp_path / "r.csv")
    assert (recording.origin, recording.shapes) == ("a card", ({"M": 4096, "N": 2},))


def test_a_size_that_may_be_thousands_is_refused(tmp_path):
    (tmp_path / "r.csv").write_text("# shapes: M\nT;M;time_ms\n1;4.096;1,5\n")
    with pytest.raises(InputError, match=r"line 3.*4\.096"):
        read_recording(tmp_path / "r.csv")


@pytest.mark.parametrize("remark", ["shapes: 4096 x 4096", "shapes: all of them"])
def test_a_remark_about_shapes_stays_a_remark(tmp_path, remark):
    (tmp_path / "r.csv").write_text(f"# {remark}\n{BY_SHAPE}")
    assert read_recording(tmp_path / "r.csv").origin == remark
