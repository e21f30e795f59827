"""Guidance from a bare source, from a target, and from a project's earlier tasks."""

import shlex
from pathlib import Path

import pytest
import tomlkit
from typer.main import get_command

from mctl.cli.app import command_line
from mctl.control.guidance.guide import guide
from mctl.control.reports.guidance import guidance_markdown
from mctl.kernels.compile.flags import beyond_compiling, split_flags
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.diagnosis import Counters
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Submission
from support.simulated import Simulated
from support.targets import run_task, write_target

SOURCE = """\
__global__ void gather(const float* x, const int* at, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = 0.5 * expf(x[at[i]]);
}
__global__ void twice(const float* __restrict__ x, float* __restrict__ y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
void go(const float* x, const int* at, float* y, int n) {
  gather<<<1024, 256>>>(x, at, y, n);
  twice<<<(n + 255) / 256, 256>>>(x, y, n);
}
"""


def named(suggestions):
    return {each.name: each for each in suggestions}


def commands(guidance):
    return [shlex.split(each.command)[1] for each in guidance.passes]


def test_a_folder_with_one_source_gets_a_benchmark_first_and_nothing_is_written(project, tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    found = guide(project)
    assert (found.path, found.kernel, found.other_kernels) == ("k.cu", "gather", ("twice",))
    assert commands(found)[:3] == ["init", "profile", "tune"] and len(found.missing) == 3
    assert 256 in named(found.parameters)["THREADS"].values and "UNROLL" in named(found.parameters)
    assert all(each.expected_evidence for each in found.passes)
    assert "`0.5` at k.cu:3" in guidance_markdown(found)
    assert [each.name for each in tmp_path.iterdir()] == ["k.cu"]
    app = command_line([])
    for words in (shlex.split(each.command) for each in found.passes):
        get_command(app).commands[words[1]].make_context(words[1], words[2:])


def test_a_flag_is_proposed_only_where_the_source_gives_it_something_to_change(project, tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    found = guide(project, "k.cu")
    flags = named(found.flags)
    assert [*flags] == ["register_usage", "vectorization", "load_cache", "aliasing", "fast_math"]
    assert "`x` at k.cu:3" in flags["load_cache"].why and "`expf` at k.cu:3" in flags["fast_math"].why
    assert not beyond_compiling(flag for each in found.flags for value in each.values for flag in split_flags(value))
    assert "restrict" not in found.additions and "fast_math" not in found.additions
    assert [*named(guide(project, "k.cu", "twice").flags)] == ["register_usage"]


@pytest.mark.parametrize(("trials", "minutes"), [(1, 0.1), (2, 1), (40, 0.5), (100, 3), (5000, 60)])
def test_the_passes_stay_within_the_budget(project, trials, minutes):
    found = guide(project, "gemm", trials=trials, minutes=minutes)
    assert 0 < found.trials <= trials and 0 < found.minutes <= minutes
    assert found.trials == sum(each.trials for each in found.passes)


@pytest.mark.slow
def test_the_additions_make_a_target_that_compiles(project, tmp_path):
    path = write_target(tmp_path, "for (int j = 0; j < n; j++) y[i] += x[j];", "")
    found = guide(project, "k.cu")
    assert (found.path, commands(found)[0]) == ("k.toml", "profile")
    merged = tomlkit.parse(path.read_text())
    for name, table in tomlkit.parse(found.additions).items():
        merged.setdefault(name, {}).update(table)
    path.write_text(tomlkit.dumps(merged))
    assert {"MAX_REGISTERS", "UNROLL", "vectorization"} < {
        each.name for each in project.plan(TaskRequest(target="k.toml")).parameters
    }
    assert guide(project, "k.toml").additions == ""
    last = {each.name: str(each.values[-1]) for each in (*found.parameters, *found.flags) if not each.caution}
    result = run_task(project.backend, path, objective="registers", compare=last | {"MAX_REGISTERS": "32"})
    assert [each.status for each in result.trials] == ["ok", "ok"]


def test_earlier_trials_narrow_and_extend_the_values_until_the_source_changes(tmp_path):
    path = write_target(tmp_path, "y[i] = V;", "V = [1, 2, 4, 8]", tables="[baseline]\nV = 1")
    project = run_task(Simulated(time_ms={1: 2.0, 2: 1.5, 4: 1.05, 8: 1.0}.get), path).project
    found = guide(project)
    assert named(found.parameters)["V"].values == (4, 8, 16) and "V = [4, 8, 16]" in found.additions
    assert any("the champion (V=8)" in line for line in found.evidence)
    assert not any("benchmark" in line for line in found.missing) and commands(found)[0] == "profile"
    with Path(tmp_path, "k.cu").open("a") as source:
        source.write("// Edited.\n")
    found = guide(project)
    assert named(found.parameters)["V"].values == (1, 2, 4, 8) and any("benchmark" in line for line in found.missing)


def test_on_a_memory_plateau_the_compiler_is_left_alone(tmp_path):
    world = Simulated()
    world.profiler = lambda v: Counters(kernel="k", duration_ms=1.0, dram_gb_s=3900, dram_percent=88, sm_percent=10)
    found = guide(run_task(world, write_target(tmp_path, "y[i] = V;")).project)
    assert (found.parameters, found.flags, found.additions, found.missing) == ((), (), "", ())
    assert commands(found) == ["brief"] and {"V", "compiler flags"} < {*named(found.left_out)}


@pytest.mark.parametrize(
    ("path", "problem"), [(None, "no task, no target file and no CUDA kernel"), ("gone.cu", "not a file")]
)
def test_with_nothing_to_read_it_says_what_to_name(project, path, problem):
    with pytest.raises(InputError, match=problem):
        guide(project, path)


def test_rewrites_that_are_not_applied_say_how_they_fared_and_nothing_of_the_source(tmp_path):
    world = Simulated(time_ms=lambda v: 8 / v)
    world.profiler = lambda v: Counters(kernel="k", duration_ms=1.0, dram_gb_s=3900 if v > 1 else 9, sm_percent=10)
    project = run_task(world, write_target(tmp_path, "y[i] = V;", "V = [1]")).project
    for value in (2, 4, 1, 4):
        code = f"/* mctl\nparams = {{ V = [{value}] }}\n*/\n{(tmp_path / 'k.cu').read_text()}"
        project.run(*project.submit(None, Submission(name=f"v{value}", text=code, by="ada")), APPROVAL_CLASSES)
    behind, same = (each.reason for each in project.handoff().rewrites[2:])
    assert "300% behind" in behind and "the same code" in same
    found = guide(project)
    (line,) = [each for each in found.evidence if "mctl apply" in each]
    assert "4.000x" in line and "plateau" not in found.summary
