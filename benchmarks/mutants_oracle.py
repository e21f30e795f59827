"""The oracle's process. It launches one kernel on every problem and compares on the host.

Of mctl it uses only the thin wrapper of cuda-python and the pipe to its parent. A crash ends the process, not the run.
"""

import pickle
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from mutation.problems import DTYPES, POISON, RTOL, Batch, Problem, evaluate

from mctl.kernels.gpu.driver import Arguments, Driver, DriverError
from mctl.system.worker import serve

Key = tuple[int, int]
"""A batch's number, and a problem's number in it."""


@dataclass(frozen=True)
class Request:
    """A request names a kernel, how to launch it, and the problems to try it on."""

    cubin: bytes
    entry: str
    symbols: dict[str, str]
    args: list[dict]
    launch: dict
    """Like `args`, as the target file writes it."""
    names: dict
    """The parameters, and what is derived from them."""
    folder: Path
    excluded: set[Key]
    progress: Path
    """A file that says what is running, and outlasts a crash."""
    exhaustive: bool = False
    """Go on after the first batch in which a problem fails."""
    stepwise: bool = False
    """Wait for each launch, so that a crash is known by its problem and not only by its batch."""


@cache
def _batches(folder: Path) -> list[Batch]:
    return pickle.loads((folder / "batches").read_bytes())


class Oracle:
    """The oracle owns a context, and one arena that every batch is uploaded to in turn."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        driver.probe()
        driver.open()
        self._arena, self._host = 0, np.empty(0, np.uint8)
        self._geometries: dict[str, list] = {}

    def failures(self, request: Request) -> dict[Key, str]:
        module = self._driver.load(request.cubin)
        function = self._driver.function(module, request.entry)
        symbols = {name: self._driver.symbol(module, lowered)[0] for name, lowered in request.symbols.items()}
        found: dict[Key, str] = {}
        for number, batch in enumerate(_batches(request.folder)):
            counted = {i: each for i, each in enumerate(batch.problems) if (number, i) not in request.excluded}
            self._upload(image := batch.array("image"))
            request.progress.write_text(f"one of {len(counted)} problems, from {batch.problems[0].label}")
            held = []  # The emulated driver reads a launch's arguments later.
            for problem in counted.values():
                if request.stepwise:
                    self._wait()
                    request.progress.write_text(problem.label)
                held.append(self._launch(request, function, symbols, problem))
            self._driver.download(self._host.ctypes.data, self._arena, image.size)
            found |= {(number, i): why for i, why in self._compare(request.args, batch, counted)}
            if found and not request.exhaustive:
                break
        self._driver.unload(module)
        return found

    def _upload(self, image: np.ndarray) -> None:
        if image.size > self._host.size:
            if self._arena:
                self._driver.free(self._arena)
            self._host = np.empty(max(image.size, 2**25), np.uint8)
            self._arena = self._driver.allocate(self._host.size)
        self._host[: image.size] = image
        self._driver.upload(self._arena, self._host.ctypes.data, image.size)

    def _wait(self) -> None:
        while not self._driver.reached():
            time.sleep(1e-4)

    def _launch(self, request: Request, function: object, symbols: dict, problem: Problem) -> Arguments:
        if (key := f"{request.launch} {request.names} {problem.label}") not in self._geometries:
            names, launch = request.names | problem.values, request.launch
            sizes = [(*(evaluate(size, names) for size in launch[part]), 1, 1)[:3] for part in ("grid", "block")]
            self._geometries[key] = [*sizes, evaluate(launch.get("shared_bytes", 0), names)]
        for name, address in symbols.items():
            self._driver.copy(address, self._arena + problem.buffers[name][0], problem.buffers[name][1])
        values = [
            np.uint64(self._arena + problem.buffers[each["name"]][0])
            if "shape" in each
            else DTYPES[each["dtype"]].type(problem.values[each["name"]])
            for each in request.args
        ]
        self._driver.launch(function, *self._geometries[key], arguments := Arguments.of([v.tobytes() for v in values]))
        return arguments

    def _compare(self, args: list[dict], batch: Batch, counted: dict[int, Problem]) -> Iterator[tuple[int, str]]:
        output = next(each for each in args if each.get("role") == "out")
        image, answers = batch.array("image"), batch.array("answers")
        after = self._host[: image.size]
        for index, problem in counted.items():
            offset, length = problem.buffers[output["name"]]
            written, answer = after[offset : offset + length], answers[problem.answer]
            with np.errstate(all="ignore"):
                got = written.view(DTYPES[output["dtype"]]).astype(np.float32)
                errors = np.abs(got - answer) / (problem.atol + RTOL[output["dtype"]] * np.abs(answer))
            if not errors[worst := errors.argmax()] <= 1:
                values = f"{got[worst]:.7g} for {answer[worst]:.7g}, {errors[worst]:.3g} tolerances"
                yield index, f"{problem.label}: element {worst} is {values}"
            written[:] = POISON
        if not np.array_equal(after.view(np.uint64), image.view(np.uint64)):
            problem = batch.problem_at(int((after != image).argmax()))
            yield batch.problems.index(problem), f"{problem.label}: a guard band or an input was written"


def main(driver: Driver) -> None:
    oracle = Oracle(driver)

    def handle(request: Request | None) -> dict[Key, str] | str | None:
        """None asks whether it has started. Text in reply is the driver's error, after which the context is lost."""
        try:
            return oracle.failures(request) if request else None
        except DriverError as error:
            return error.name

    serve(handle)


if __name__ == "__main__":
    if "--emulated" in sys.argv:
        sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
        from support.emulated_driver import EmulatedDriver

        main(EmulatedDriver())
    else:
        main(Driver())
