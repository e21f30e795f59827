import gzip
import json
import math

import pytest

from mctl.kernels.formats.recording import is_recording, read_recording
from mctl.records.errors import InputError
from support.backends import LocalBackend
from support.targets import run_task

ENTRIES = {
    "32,a": {"tile": 32, "mode": "a", "time": "CompilationFailedConfig"},
    "64,a": {"tile": 64, "mode": "a", "time": 2.0, "times": [1.5, 2.5], "GB/s": 7},
    "64,b": {"tile": 64, "mode": "b", "__error__": "RuntimeFailedConfig"},
    "96,b": {"tile": 96, "mode": "b", "time": "InvalidConfig"},
    "128,b": {"tile": 128, "mode": "b", "time": 0.5, "power": {"peak": 3}},
}
ROWS = {
    (32, "a"): ("compile_failed", None),
    (64, "a"): ("ok", 2.0),
    (64, "b"): ("launch_failed", None),
    (128, "b"): ("ok", 0.5),
}
HEAD = {"device_name": "Carte é", "kernel_name": "k", "tune_params_keys": ["tile", "mode"]}
CACHE = {**HEAD, "cache": ENTRIES}
# As it stands on disk while the tuner runs.
OPEN = json.dumps({**HEAD, "cache": {}}, indent="").removesuffix("}\n}")
OPEN += "".join(f"\n{json.dumps({key: entry})[1:-1]}," for key, entry in ENTRIES.items())


def t4(tile, mode, invalidity, **more):
    configuration = {"tile": tile, "mode": mode}
    return {"configuration": configuration, "invalidity": invalidity, "correctness": 1, "times": {}, **more}


def ktt(tile, mode, status, duration=0):
    pairs = [{"Name": "tile", "Value": tile}, {"Name": "mode", "Value": mode}]
    return {"Configuration": pairs, "Status": status, "TotalDuration": duration}


T4 = {
    "metadata": {"timeunit": "microseconds"},
    "results": [
        t4(32, "a", "compile"),
        t4("64", "a", "correct", times={"runtimes": [1500, 2500]}),
        t4(64.0, "b", "runtime"),
        t4(96, "b", "constraints"),
        t4(
            128, "b", "correct", measurements=[{"name": "GB/s", "value": 3}, {"name": "time", "value": 500, "unit": ""}]
        ),
    ],
}
KTT = {
    "Metadata": {"TimeUnit": "Seconds"},
    "Results": [
        ktt(32, "a", "CompilationFailed"),
        *(ktt(64, "a", "Ok", seconds) for seconds in (0.001, 0.002, 0.009)),
        ktt(64, "b", "Ok", 0.0001),
        ktt(64, "b", "DeviceLimitsExceeded"),
        ktt(128, "b", "Ok", 0.0005),
    ],
}
FILES = {
    "cache": json.dumps(CACHE).encode(),
    "indented": json.dumps(CACHE, indent=2).encode(),
    "sorted": json.dumps(CACHE, indent=2, sort_keys=True).encode(),
    "closed by the tuner": (OPEN[:-1] + "}\n}").encode(),
    "never closed": OPEN.encode(),
    "packed": gzip.compress(OPEN.encode(), mtime=0),
    "windows": (OPEN + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "latin-1": json.dumps(CACHE, ensure_ascii=False).encode("latin-1"),
    "t4": json.dumps(T4).encode(),
    "ktt": json.dumps(KTT).encode(),
}


def read(folder, content):
    path = folder / "mes résultats.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    assert is_recording(path)
    return read_recording(path)


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_rows(tmp_path, form):
    assert read(tmp_path, FILES[form]).rows == ROWS


ODD = {
    '16,}"{': {"tile": 16, "mode": '}"{é\n', "time": 1.5e-05, "low": -2, "best": True, "none": None, "nan": math.inf}
}


@pytest.mark.parametrize("layout", ["as appended", "one line", "indented", "zeros after it"])
def test_a_cache_cut_off_anywhere_keeps_its_whole_entries(tmp_path, layout):
    entries, indent = ODD | ENTRIES, 1 if layout == "indented" else None
    whole = json.dumps({**HEAD, "cache": entries}, indent=indent)
    if layout == "as appended":
        whole = OPEN.replace('"cache": {', f'"cache": {{\n{json.dumps(ODD)[1:-1]},')[:-1] + "}\n}"
    starts = (whole.index("{", whole.index(json.dumps(key)) + len(json.dumps(key))) for key in entries)
    ends = [json.JSONDecoder().raw_decode(whole, start)[1] for start in starts]
    for cut in range(whole.index('"cache"'), len(whole) + 1):
        content = whole[:cut].encode() + b"\0" * 9 * (layout == "zeros after it")
        kept = [(each["tile"], each["mode"]) for each, end in zip(entries.values(), ends, strict=True) if end <= cut]
        if kept:
            assert list(read(tmp_path, content).rows) == [key for key in kept if key != (96, "b")], content
        else:
            with pytest.raises(InputError, match=r"no row has a time|not valid JSON"):
                read(tmp_path, content)


def test_a_packed_cache_that_was_cut_off_keeps_its_whole_entries(tmp_path):
    stored = gzip.compress(OPEN.encode(), compresslevel=0, mtime=0)
    rows = read(tmp_path, stored[:-20]).rows
    assert rows == read(tmp_path, OPEN.encode()[:-12]).rows != ROWS
    assert read(tmp_path, FILES["packed"][:-5]).rows == ROWS


def test_a_t4_result_that_failed_its_check_has_no_time_and_a_measurement_has_its_own_unit(tmp_path):
    timed = {"measurements": [{"name": "time", "value": 3, "unit": "ms"}]}
    results = [t4(1, "a", "correct", **timed), t4(2, "a", "correct", correctness=0, **timed)]
    assert list(read(tmp_path, {**T4, "results": results}).rows.values()) == [("ok", 3.0), ("wrong", None)]


@pytest.mark.parametrize(
    ("form", "old", "new", "message"),
    [
        ("cache", b'"time": 2.0', b'"energy": 2.0', 'cache."64,a": it ran, and has no time'),
        ("cache", b'"time": 2.0', b'"time": NaN', 'cache."64,a": it ran, and its time is nan'),
        ("cache", b'"tile": 64, ', b"", 'cache."64,a": `tile` is missing'),
        ("cache", b"RuntimeFailedConfig", b"Melted", 'cache."64,b": unknown status `Melted`'),
        ("indented", b'"time": 2.0,', b'"time": 2.0', "line 18, column 7: not valid JSON"),
        ("never closed", b'"time": 2.0,', b'"time": 2.0', "line 10, column 47: not valid JSON"),
        ("never closed", b"7},", b"7}", "line 11, column 1: not valid JSON"),
        ("t4", b"microseconds", b"weeks", r"results\[1\]: unknown unit of time `weeks`"),
        ("t4", b'"tile": 128', b'"tiles": 128', r"results\[4\]: its parameters are not those of results\[0\]"),
        ("ktt", b"]}", b"", "not valid JSON: it ends early"),
        ("packed", FILES["packed"][-8:], bytes(8), "damaged gzip file"),
    ],
    ids=range(11),
)
def test_a_fault_is_named_with_its_place(tmp_path, form, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, FILES[form].replace(old, new))


def test_a_cache_replays_as_a_task(tmp_path):
    recording = read(tmp_path, FILES["never closed"])
    assert recording.origin == "Kernel Tuner cache of k on Carte é"
    handoff = run_task(LocalBackend(), recording.path).handoff
    assert (handoff.evidence, handoff.speedup, handoff.baseline.score) == ("replayed", None, 2.0)
    assert handoff.champion.params == {"tile": 128, "mode": "b"}
