"""How many wrong kernels mctl rejects: seeded mutants of the examples and their rewrites. Needs a GPU.

The oracle (mutants_oracle.py) runs each mutant on some thousand problems, of which those count that the baseline and
the mutant's parent pass. mctl gets each mutant as a rewrite, scores it, and examines it as a finalist. Timed shapes are
smaller than the examples' own (mutation/subjects.py), and for every other mutant the target lists only its timed one.
No time is reported, so the workers share the card without its lock. The sanitizer sees only wrong mutants that passed
all else, and what it finds is counted apart. The oracle cannot see a stray read whose value is not used, and its
problems have no NaN and no buffer of 2^31 elements, so mctl's huge probe is left out.
`--short --emulated` needs g++ and no GPU.
"""

import argparse
import difflib
import itertools
import json
import queue
import random
import shutil
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import tomlkit
from harness import report
from mutants_oracle import Key, Request
from mutation.operators import mutated
from mutation.problems import evaluate, plain_scalars, write_problems
from mutation.subjects import EXAMPLE_BY_NAME, EXAMPLES, PARENTS, Parent

from mctl.cli.wiring import LocalBackend, open_project
from mctl.control.benches.measured import MeasuredBench
from mctl.control.probes import suite
from mctl.kernels.builder import Builder
from mctl.kernels.compile.pool import usable_cores
from mctl.kernels.gpu.client import WorkerDevice
from mctl.kernels.load.rewrite import header_tables, inherit, read_rewritten
from mctl.kernels.load.target import read_target
from mctl.kernels.target.model import Target
from mctl.records.base import Configuration
from mctl.records.device import Candidate
from mctl.records.errors import MctlError
from mctl.records.plan import TaskRequest
from mctl.records.protocols import Compiler, Device
from mctl.records.rewrite import REWRITE_PARAMETER
from mctl.records.task import Task
from mctl.system.worker import Worker, WorkerDiedError

HERE = Path(__file__).resolve().parent
UNMUTATED = "unmutated"
LEAST_WRONG, LEAST_SHARE = 200, 0.99
COMPILE_SECONDS, ORACLE_SECONDS, SANITIZER_SECONDS = 120, 120, 20
STARTED = time.monotonic()


@dataclass
class Finding:
    """A finding says what a mutant is, and what the oracle and mctl made of it. None means not run."""

    name: str
    operator: str
    listed: str
    """The shapes that its target lists: `all`, or `timed`."""
    diff: str
    wrong: bool | None = None
    problem: str = ""
    verdict: str | None = None
    """The step that rejected it (`score`, `examine` or `sanitizer`), or `accepted`, `conditional` or `error`."""
    detail: str = ""

    @property
    def rejected(self) -> bool:
        return self.verdict in ("score", "examine", "sanitizer")


@dataclass(frozen=True)
class Mutant:
    """A mutant is a source file that compiles to other code than its parent and its siblings."""

    parent: Parent
    source: Path
    target: Target
    candidate: Candidate
    finding: Finding


class SharedDevice(WorkerDevice):
    """This device does not wait for the card's lock, which is there to keep times apart."""

    def exclusive(self) -> AbstractContextManager[None]:
        return nullcontext()


class SharedBackend(LocalBackend):
    """This backend serves one bench, and remembers the device that it gave it."""

    def __init__(self, emulated: bool) -> None:
        self._emulated = emulated

    def compiler(self, slots: int | None = None) -> Compiler:
        if self._emulated:
            from support.backends import EmulatedBackend

            return EmulatedBackend().compiler()
        return super().compiler(slots or 1)

    def device(self) -> Device:
        command = [sys.executable, "-P", str(HERE.parent / "tests/support/emulated_driver.py")]
        self.given = SharedDevice(self.compiler(), command if self._emulated else None)
        return self.given


def say(news: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.1f} s] {news}", flush=True)


def lay_out(name: str, folder: Path, short: bool) -> dict:
    """A copy of the example with `all.toml` and `timed.toml`. Returns the tables of the first."""
    example = EXAMPLE_BY_NAME[name]
    shutil.copytree(EXAMPLES / name, folder / name)
    tables = tomllib.loads((EXAMPLES / name / f"{name}.toml").read_text())
    timed, untimed = example.emulated
    tables["shapes"] = [timed, untimed | {"timed": False}] if short else [example.timed, *tables["shapes"][1:]]
    for listed, shapes in (("all", tables["shapes"]), ("timed", tables["shapes"][:1])):
        (folder / name / f"{listed}.toml").write_text(tomlkit.dumps(tables | {"shapes": shapes}))
    return tables


def as_rewrite(builder: Builder, number: int, parent: Parent, source: Path) -> tuple[Target, Configuration]:
    base = builder.target
    own = {**header_tables(source.read_text(), source.name), **parent.tables}
    target = read_rewritten(base, source, inherit(base.tables, base.baseline, own))
    builder.add(number, target)
    return target, {**parent.params, REWRITE_PARAMETER: f"#{number}"}


def breed(parent: Parent, count: int, seed: int, builder: Builder, threads: ThreadPoolExecutor) -> list[Mutant]:
    """The parent itself, then the seed's first `count` mutants that compile to code of their own."""
    base, original = builder.target, parent.source.read_text()
    texts = mutated(
        original, base.tables["shapes"][0], plain_scalars(base.tables), random.Random(f"{seed} {parent.name}")
    )
    waiting = enumerate(itertools.chain([(UNMUTATED, original)], texts))

    def build(numbered: tuple[int, tuple[str, str]]) -> Mutant | None:
        number, (operator, text) = numbered
        (source := base.path.with_name(f"{parent.name}-{number}.cu")).write_text(text)
        target, params = as_rewrite(builder, number, parent, source)
        outcome, candidate = builder.build(params)
        if candidate is None and operator == UNMUTATED:
            sys.exit(f"{parent.name} does not build: {outcome.detail}")
        lines = difflib.unified_diff(original.splitlines(), text.splitlines(), lineterm="", n=0)
        finding = Finding(source.stem, operator, ("all", "timed")[number % 2], "\n".join(list(lines)[2:]))
        return candidate and Mutant(parent, source, target, candidate, finding)

    distinct: dict[str, Mutant] = {}
    while wave := list(itertools.islice(waiting, count + 1 - len(distinct))):
        for mutant in filter(None, threads.map(build, wave)):
            distinct.setdefault(mutant.candidate.binary.digest, mutant)
    return list(distinct.values())


class Oracles:
    """The oracle's processes are lent out one at a time, and replaced when a mutant takes one down."""

    def __init__(self, jobs: int, emulated: bool) -> None:
        self._command = [sys.executable, str(HERE / "mutants_oracle.py"), *(["--emulated"] if emulated else [])]
        self._idle: queue.Queue[Worker] = queue.Queue()
        for _ in range(jobs):
            self._idle.put(self._start())

    def _start(self) -> Worker:
        return Worker(self._command, {"OPENBLAS_NUM_THREADS": "1"})

    def failures(
        self, target: Target, params: Configuration, candidate: Candidate, excluded: set[Key], **how: bool
    ) -> dict[Key, str] | str:
        """Text says how and where it crashed."""
        names = dict(params)
        for name, expression in target.tables.get("derived", {}).items():
            names[name] = evaluate(expression, names)
        with tempfile.NamedTemporaryFile("r") as progress:
            request = Request(
                cubin=candidate.cubin,
                entry=candidate.binary.entry,
                symbols=candidate.binary.symbols,
                args=target.tables["args"],
                launch=target.tables["launch"],
                names=names,
                folder=target.path.with_name("problems"),
                excluded=excluded,
                progress=Path(progress.name),
                **how,
            )
            reply = self._call(request)
            return f"{progress.read()}: {reply}" if isinstance(reply, str) else reply

    def _call(self, request: Request) -> dict[Key, str] | str:
        worker = self._idle.get()
        try:
            worker.call(None, ORACLE_SECONDS)  # A process that cannot start is no mutant's fault, and ends the run.
            try:
                reply = worker.call(request, ORACLE_SECONDS)
            except (WorkerDiedError, TimeoutError) as error:
                reply = f"the process {str(error) or 'did not end'}"
            if isinstance(reply, str):
                worker.kill()
                worker = self._start()
            return reply
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().kill()


def consult(oracles: Oracles, brood: Sequence[Mutant], builder: Builder, threads: ThreadPoolExecutor) -> set[Key]:
    """The oracle's word on a parent and its mutants. Returns the problems that do not count."""
    (first, *mutants), base = brood, builder.target
    params, (_, baseline) = first.parent.params, builder.build(base.baseline)

    def every_failure(target: Target, params: Configuration, candidate: Candidate, excluded: set[Key]) -> dict:
        found = threads.submit(oracles.failures, target, params, candidate, excluded, exhaustive=True).result()
        return sys.exit(f"{first.parent.name} or its baseline crashed on {found}") if isinstance(found, str) else found

    of_baseline = every_failure(base, base.baseline, baseline, set())
    of_parent = every_failure(first.target, params, first.candidate, set(of_baseline))
    first.finding.wrong, first.finding.problem = bool(of_parent), next(iter(of_parent.values()), "")
    excluded = {*of_baseline, *of_parent}

    def judge(mutant: Mutant) -> None:
        found = oracles.failures(mutant.target, params, mutant.candidate, excluded)
        mutant.finding.wrong = bool(found)
        mutant.finding.problem = found if isinstance(found, str) else "; ".join(list(found.values())[:3])

    list(threads.map(judge, mutants))
    wrong = sum(bool(each.finding.wrong) for each in mutants)
    left_out = f"the baseline fails {len(of_baseline)} problems, and the parent {len(of_parent)} more"
    say(f"oracle, {first.parent.name}: {wrong} of {len(mutants)} wrong; {left_out}")
    return excluded


def failed(step: str, status: str, detail: str) -> tuple[str, str]:
    """Every mutant ends by itself, so a timeout shows a slow or busy device, and is not counted as a rejection."""
    return "error" if status == "timeout" else step, f"{status}: {detail}"


def verdict_of(bench: MeasuredBench, device: WorkerDevice | None, number: int, mutant: Mutant) -> tuple[str, str]:
    """`device` is given if the sanitizer is to have the last word."""
    _, params = as_rewrite(bench.builder, number, mutant.parent, mutant.source)
    if (outcome := bench.score(params)).status != "ok":
        return failed("score", outcome.status, outcome.detail)
    found = bench.examine(params)
    if found.failure:
        return failed("examine", found.failure.status, found.failure.detail)
    if found.condition:
        return "conditional", " and ".join(found.condition)
    if device and (checked := device.sanitize(bench.builder.build(params)[1], SANITIZER_SECONDS)).clean is False:
        return "sanitizer", checked.detail
    return "accepted", ""


def submit(mutants: Sequence[Mutant], seed: int, emulated: bool) -> None:
    """mctl's word on mutants of one target file. After an error of mctl's own, the rest get a new bench."""
    path = mutants[0].source.with_name(f"{mutants[0].finding.listed}.toml")
    request = TaskRequest(target=str(path), seed=seed)
    plan = open_project(path.parent).plan(request)
    task = Task(id="mutants", created_at=datetime.now(UTC), started_by="benchmark", request=request, plan=plan)
    suite.REACHES = ()  # The huge probe would take the memory of the workers that share the card.
    waiting = list(mutants)
    while waiting:
        with closing(MeasuredBench(task, backend := SharedBackend(emulated), lambda _: None)) as bench:
            try:
                can_sanitize = bench.preflight()[1].device.sanitizer and not emulated
                if (baseline := bench.score_baseline().outcome).status != "ok":
                    raise MctlError(f"the baseline is {baseline.status}: {baseline.detail}")
                while waiting:
                    finding = waiting[0].finding
                    device = backend.given if can_sanitize and finding.wrong else None
                    finding.verdict, finding.detail = verdict_of(bench, device, len(waiting), waiting[0])
                    del waiting[0]
            except MctlError as error:
                finding = waiting.pop(0).finding
                finding.verdict, finding.detail = "error", str(error)
    say(f"mctl, {path.parent.name}/{path.name}: {dict(Counter(each.finding.verdict for each in mutants))}")


def shares(mutants: Sequence[Mutant], jobs: int) -> Iterator[Sequence[Mutant]]:
    """Those of one target file stay together, in parts small enough to keep every job busy."""
    files: dict[tuple[str, str], list[Mutant]] = {}
    for mutant in mutants:
        files.setdefault((mutant.parent.example, mutant.finding.listed), []).append(mutant)
    for same in files.values():
        parts = max(1, round(len(same) * 2 * jobs / len(mutants))) if jobs > 1 else 1
        yield from (same[start::parts] for start in range(min(parts, len(same))))


def summarize(findings: Sequence[Finding], least_wrong: int) -> bool:
    mutants = [each for each in findings if each.operator != UNMUTATED]
    wrong = [each for each in mutants if each.wrong]
    print(f"\n{'operator':22}mutants  wrong  of those rejected")
    for operator, count in sorted(Counter(each.operator for each in mutants).items()):
        own = [each for each in wrong if each.operator == operator]
        print(f"{operator:22}{count:7}{len(own):7}{sum(each.rejected for each in own):19}")
    parents = [each for each in findings if each.operator == UNMUTATED]
    lists = {
        "Parents that the oracle faults": [each for each in parents if each.wrong],
        "Parents that mctl does not accept": (lost := [p for p in parents if p.verdict not in (None, "accepted")]),
        "Right by the oracle, and not accepted": [
            each for each in mutants if each.wrong is False and each.verdict not in (None, "accepted")
        ],
        "Wrong, and not rejected": [each for each in wrong if each.verdict and not each.rejected],
    }
    for title, listed in lists.items():
        print(f"\n{title}: {len(listed)}")
        for each in listed:
            lines = (each.diff, f"oracle: {each.problem or 'right'}", f"mctl: {each.verdict} {each.detail}")
            print(f"  {each.name}, {each.operator}, {each.listed} shapes listed")
            print(*(f"    {line}" for line in "\n".join(lines).strip().splitlines()), sep="\n")
    print()
    met = []
    if all(each.wrong is not None for each in findings):
        figure = f"{len(wrong)} of {len(mutants)}"
        met.append(report("mutants that are wrong", figure, f"{least_wrong} or more", len(wrong) >= least_wrong))
    if all(each.verdict for each in findings):
        met.append(report("parents accepted", f"{len(parents) - len(lost)} of {len(parents)}", "all", not lost))
        if wrong:
            share, steps = sum(each.rejected for each in wrong) / len(wrong), Counter(each.verdict for each in wrong)
            figure = f"{share:.1%} ({', '.join(f'{step} {count}' for step, count in steps.most_common())})"
            met.append(report("wrong mutants rejected", figure, f"{LEAST_SHARE:.0%}", share >= LEAST_SHARE))
    return all(met)


def run(options: argparse.Namespace, folder: Path) -> list[Finding]:
    parents = [each for each in PARENTS if each.name in options.parents or not options.parents]
    tables = {name: lay_out(name, folder, options.short) for name in dict.fromkeys(each.example for each in parents)}
    backend, cores = SharedBackend(options.emulated), usable_cores()
    with closing(backend.device()) as device:
        card = device.probe()
    say(f"{card.name}, driver {card.driver}, {cores} cores, seed {options.seed}")
    with (
        closing(Oracles(0 if options.only == "mctl" else options.jobs, options.emulated)) as oracles,
        closing(backend.compiler(cores)) as compiler,
        ExitStack() as builders,
        ThreadPoolExecutor(len(parents) + len(tables)) as each_parent,
        ThreadPoolExecutor(cores) as compiling,
        ThreadPoolExecutor(options.jobs) as launching,
    ):
        writing = {
            name: each_parent.submit(
                write_problems, EXAMPLE_BY_NAME[name], tables[name], options.short, folder / name / "problems"
            )
            for name in (tables if options.only != "mctl" else ())
        }

        def raise_brood(parent: Parent) -> tuple[list[Mutant], set[Key]]:
            base = read_target(folder / parent.example / "all.toml", card.limits.sm_count)
            builder = builders.enter_context(closing(Builder(base, card.limits, compiler, COMPILE_SECONDS)))
            brood = breed(parent, options.each, options.seed, builder, compiling)
            if options.only == "mctl":
                return brood, set()
            say(f"{parent.name}: {len(brood) - 1} mutants, {writing[parent.example].result()} problems")
            return brood, consult(oracles, brood, builder, launching)

        broods = list(each_parent.map(raise_brood, parents))
        mutants = [mutant for brood, _ in broods for mutant in brood]
        findings = [mutant.finding for mutant in mutants]
        if options.only == "mctl" and options.out and options.out.exists():
            earlier = {(each["name"], each["diff"]): each for each in json.loads(options.out.read_text())}
            for finding in findings:
                if known := earlier.get((finding.name, finding.diff)):
                    finding.wrong, finding.problem = known["wrong"], known["problem"]

        def save() -> None:
            if options.out:
                options.out.write_text(json.dumps([asdict(each) for each in findings], indent=1))

        save()
        if options.only != "oracle":
            parts = sorted(shares(mutants, options.jobs), key=len, reverse=True)
            for _ in launching.map(lambda part: submit(part, options.seed, options.emulated), parts):
                save()
        for brood, excluded in broods if options.only is None else ():
            for mutant in (each for each in brood[1:] if each.finding.wrong and not each.finding.rejected):
                found = oracles.failures(mutant.target, mutant.parent.params, mutant.candidate, excluded, stepwise=True)
                mutant.finding.problem = found if isinstance(found, str) else mutant.finding.problem
        save()
    say("done")
    return findings


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parents", nargs="*", help=f"default: {', '.join(each.name for each in PARENTS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=30, help="mutants of each parent")
    parser.add_argument("--out", type=Path, help="every finding, as JSON. `--only mctl` keeps the oracle's part of it")
    parser.add_argument("--only", choices=("oracle", "mctl"))
    parser.add_argument("--jobs", type=int, default=max(1, usable_cores() // 2), help="processes that share the GPU")
    parser.add_argument("--short", action="store_true", help="small shapes, and a few hundred problems")
    parser.add_argument("--emulated", action="store_true", help="on the tests' emulated driver")
    options = parser.parse_args()
    if unknown := set(options.parents) - {each.name for each in PARENTS}:
        parser.error(f"there is no parent called {unknown.pop()}")
    if min(options.each, options.jobs) < 1:
        parser.error("--each and --jobs must be 1 or more")
    if options.emulated:
        sys.path.insert(0, str(HERE.parent / "tests"))
    with tempfile.TemporaryDirectory() as folder:
        try:
            findings = run(options, Path(folder))
        except MctlError as error:
            sys.exit(str(error))
    return summarize(findings, 1 if options.short or options.parents else LEAST_WRONG)


if __name__ == "__main__":
    sys.exit(not main())
