"""What other tuners measured: Kernel Tuner's cache files, T4 results and KTT's own JSON output."""

import json
import math
import re
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...records.base import Configuration, Value
from ...records.errors import InputError, suggest
from ...records.trial import TrialStatus
from ...system.jsonfile import is_json, parse_json
from ...system.text import read_start, read_text
from ..target.checks import at

# A whole space with every sample kept takes up to 2 KB a configuration, so these outgrow any other input.
MAX_RESULTS_BYTES = 2**30
_START_BYTES = 2**20
_MARK = re.compile(r'"(cache|tune_params_keys|results|Results|ConfigurationSpace|KernelSpecification)"\s*:')
_KEY = re.compile(r'\s*(,?)\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_OLD_FAILURE = 1e20  # The time that early versions of Kernel Tuner gave to a failure.

# None: the other tuner ruled it out and never ran it, so it is no part of the recorded space.
_Statuses = Mapping[str, TrialStatus | None]
_KERNEL_TUNER: _Statuses = {
    "CompilationFailedConfig": "compile_failed",
    "RuntimeFailedConfig": "launch_failed",
    "ErrorConfig": "launch_failed",
    "InvalidConfig": None,
}
_T4: _Statuses = {
    "correct": "ok",
    "compile": "compile_failed",
    "runtime": "launch_failed",
    "correctness": "wrong",
    "timeout": "timeout",
    "constraints": None,
}
_KTT: _Statuses = {
    "Ok": "ok",
    "CompilationFailed": "compile_failed",
    "ComputationFailed": "launch_failed",
    "DeviceLimitsExceeded": "launch_failed",
    "ValidationFailed": "wrong",
}
_MILLISECONDS = {
    **dict.fromkeys(("s", "seconds"), 1e3),
    **dict.fromkeys(("ms", "milliseconds", "miliseconds"), 1.0),  # Published T4 files hold the misspelling.
    **dict.fromkeys(("us", "µs", "microseconds"), 1e-3),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-6),
}

T = TypeVar("T")
_Object = Mapping[str, object]
_Entry = tuple[_Object, TrialStatus | None, float | None]


@dataclass(frozen=True, slots=True)
class Result:
    """One configuration that another tuner ran."""

    where: str
    """Its key in the file."""
    params: Configuration
    status: TrialStatus
    time_ms: float | None


def holds_results(path: Path) -> bool:
    """T1 targets are JSON too. The first key that belongs to either format decides."""
    if not is_json(path) or not path.is_file():
        return False
    mark = _MARK.search(read_start(path, _START_BYTES))
    return mark is not None and mark[1] not in ("ConfigurationSpace", "KernelSpecification")


def read_results(path: Path) -> tuple[str, list[Result]]:
    """Where they come from, in words, and the results in the file's order."""
    top = _parsed(read_text(path, MAX_RESULTS_BYTES, may_be_cut=True), path)
    with at(path, ""):
        if not isinstance(top, dict):
            raise ValueError("not a JSON object", "name a Kernel Tuner cache, T4 results or KTT's JSON output")
        if "results" in top:
            return _t4(top, path)
        return _ktt(top, path) if "Results" in top else _cache(top, path)


def _parsed(text: str, path: Path) -> object:
    """Kernel Tuner appends each result to its cache, and closes the file only if it finishes."""
    if not (opening := re.search(r'"cache"\s*:\s*\{', text[:_START_BYTES])):
        return parse_json(text, path, _without_samples)
    text = text.rstrip("\0 \t\n")  # A crash of the machine can leave zeros in place of the last block.
    entries, end, decoder = {}, opening.end(), json.JSONDecoder(object_hook=_without_samples)
    with suppress(ValueError, RecursionError):
        while (key := _KEY.match(text, end)) and bool(key[1]) == bool(entries):
            entry, after = decoder.raw_decode(text, key.end())
            entries[json.loads(key[2])], end = entry, after
    head = text[: opening.end()]
    if _is_only_an_end('{"":{' + ('"":0 ' if entries else "") + text[end:]):
        with suppress(InputError):  # That `cache` was not the file's own key.
            if isinstance(top := parse_json(head + "}}", path), dict):
                return top | {"cache": entries}
    return parse_json(text, path, _without_samples)


def _is_only_an_end(text: str) -> bool:
    """Whether it closes the file, or is sound as far as it goes, which may be to the middle of a word."""
    try:
        return len(json.loads(text)) == 1
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or bool(re.fullmatch(r"[\w.+\\-]*", text[error.pos :]))
    except (ValueError, RecursionError):
        return False


def _without_samples(entry: dict[str, object]) -> dict[str, object]:
    """The samples and the counters are most of a large file. Dropping them early keeps it small in memory."""
    if "time" in entry and isinstance(entry.get("times"), list):
        del entry["times"]
    entry.pop("ComputationResults", None)
    if isinstance(samples := entry.get("runtimes"), list) and samples and all(map(_is_time, samples)):
        entry["runtimes"] = statistics.fmean(samples)
    return entry


def _cache(top: _Object, path: Path) -> tuple[str, list[Result]]:
    names = [str(name) for name in _get(top, "tune_params_keys", list)]

    def read(entry: _Object) -> _Entry:
        if missing := [name for name in names if name not in entry]:
            raise ValueError(f"`{missing[0]}` is missing", "remove the entry")
        params = {name: entry[name] for name in names}
        if "__error__" in entry:
            return params, _status(entry["__error__"], _KERNEL_TUNER), None
        # Older versions put the error in the place of the objective, which need not be the time.
        for value in entry.values():
            if isinstance(value, str) and value in _KERNEL_TUNER:
                return params, _KERNEL_TUNER[value], None
        if entry.get("time") == _OLD_FAILURE:
            return params, "launch_failed", None
        return params, "ok", _time_ms(entry.get("time"), "ms")

    entries = ((f'cache."{key}"', entry) for key, entry in _get(top, "cache", dict).items())
    return _origin("Kernel Tuner cache", top.get("kernel_name"), top.get("device_name")), _results(entries, read, path)


def _t4(top: _Object, path: Path) -> tuple[str, list[Result]]:
    metadata = _get(top, "metadata", dict) if "metadata" in top else {}

    def read(entry: _Object) -> _Entry:
        params, status = _get(entry, "configuration", dict), _status(entry.get("invalidity"), _T4)
        if status != "ok":
            return params, status, None
        if entry.get("correctness") == 0:
            return params, "wrong", None
        unit = metadata.get("timeunit", "ms")
        for each in _get(entry, "measurements", list) if "measurements" in entry else ():
            if isinstance(each, dict) and each.get("name") in ("time", "time_ms", "TotalDuration"):
                if isinstance(value := each.get("value"), str) and value in _KERNEL_TUNER:
                    return params, _KERNEL_TUNER[value], None
                return params, "ok", _time_ms(value, each.get("unit") or unit)
        return params, "ok", _time_ms(_get(entry, "times", dict).get("runtimes") or None, unit)

    entries = ((f"results[{index}]", entry) for index, entry in enumerate(_get(top, "results", list)))
    return _origin("T4 results", metadata.get("kernel"), metadata.get("device")), _results(entries, read, path)


def _ktt(top: _Object, path: Path) -> tuple[str, list[Result]]:
    metadata = _get(top, "Metadata", dict)

    def read(entry: _Object) -> _Entry:
        pairs = (pair if isinstance(pair, dict) else {} for pair in _get(entry, "Configuration", list))
        params = {_get(pair, "Name", str): pair.get("Value") for pair in pairs}
        status = _status(entry.get("Status"), _KTT)
        time_ms = _time_ms(entry.get("TotalDuration"), metadata.get("TimeUnit")) if status == "ok" else None
        return params, status, time_ms

    entries = ((f"Results[{index}]", entry) for index, entry in enumerate(_get(top, "Results", list)))
    return _origin("KTT results", None, metadata.get("Device")), _results(entries, read, path)


def _results(entries: Iterable[tuple[str, object]], read: Callable[[_Object], _Entry], path: Path) -> list[Result]:
    results: list[Result] = []
    for where, entry in entries:
        with at(path, where):
            if not isinstance(entry, dict):
                raise ValueError("not a JSON object", "remove the entry")
            params, status, time_ms = read(entry)
            if status is not None:
                results.append(Result(where, {name: _value(raw) for name, raw in params.items()}, status, time_ms))
    return results


def _value(raw: object) -> Value:
    """A list, such as a tile's two sizes, stays one value, as text."""
    if isinstance(raw, float) and math.isfinite(raw):
        return int(raw) if raw.is_integer() else raw
    return raw if isinstance(raw, int | str) else str(raw)


def _get(table: _Object, key: str, kind: type[T]) -> T:
    if not isinstance(value := table.get(key), kind):
        wanted = {dict: "an object", list: "a list", str: "text"}[kind]
        problem = f"`{key}` is not {wanted}" if key in table else f"`{key}` is missing"
        raise ValueError(problem, "use the file as the tuner wrote it")
    return value


def _status(word: object, statuses: _Statuses) -> TrialStatus | None:
    if not isinstance(word, str) or word not in statuses:
        raise ValueError(f"unknown status `{str(word)[:80]}`", suggest(str(word)[:80], statuses))
    return statuses[word]


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < _OLD_FAILURE


def _time_ms(value: object, unit: object) -> float:
    if value is None:
        raise ValueError("it ran, and has no time", "replay results that were tuned for time")
    if not isinstance(value, int | float) or not _is_time(value):
        raise ValueError(f"it ran, and its time is {repr(value)[:80]}", "remove the entry, or give a number above 0")
    if (factor := _MILLISECONDS.get(str(unit).lower())) is None:
        raise ValueError(f"unknown unit of time `{str(unit)[:80]}`", "use ns, us, ms or s")
    return value * factor


def _origin(kind: str, kernel: object, device: object) -> str:
    return kind + (f" of {kernel}" if kernel else "") + (f" on {device}" if device else "")
