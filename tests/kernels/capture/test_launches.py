"""Surveys and captures of one program that has every difficulty: on the host's stand-ins, and on a GPU."""

import ctypes
import importlib.util
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from mctl.kernels.capture.library import built_library, find_toolchain
from mctl.kernels.capture.observer import Observer, Program
from mctl.kernels.capture.obstacles import did_not_recur, obstacle, too_large
from mctl.records.errors import InputError
from support.backends import require_gpu
from support.host_nvcc import HOST_NVCC
from support.waiting import is_gone, until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="the library is built by g++")]

PROGRAMS = Path(__file__).with_name("programs")
N, MOST_BYTES = 256, 5 * 2**20
COUNTING = np.arange(N, dtype=np.float32)
on_the_host = pytest.mark.parametrize("app", ["host"], indirect=True)


class App:
    def __init__(self, folder):
        self.folder, self.observer = folder, Observer(folder / "scratch")

    def survey(self, *command, limit_s=30):
        return self.observer.survey(Program(command, self.folder, limit_s, quiet=True), self.folder)

    def capture(self, wanted, *command):
        program = Program(command, self.folder, 30, quiet=True)
        return self.observer.capture(program, self.folder, wanted, MOST_BYTES)


def driver_library():
    """A toolkit may lack the stub that `-lcuda` needs."""
    ctypes.CDLL("libcuda.so.1")
    return next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)


@pytest.fixture(scope="module")
def cache(cache_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_home))
        yield


@pytest.fixture(scope="module", params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def app(request, tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("app")
    shutil.copy(PROGRAMS / "difficult.cu", folder)
    compiler = HOST_NVCC
    if request.param == "gpu":
        require_gpu()
        if not shutil.which("nvcc"):
            pytest.skip("the program is built by nvcc")
        compiler = ["nvcc", "-arch=native", "-Xlinker", f"--no-as-needed,{driver_library()}"]
    subprocess.run([*compiler, "difficult.cu", "-o", "app"], cwd=folder, check=True)
    app = App(folder)
    app.surveyed = app.survey("./app")
    app.captured = app.capture(app.surveyed.launches, "./app")
    return app


def of(observation, name):
    """That kernel's launches, in the program's order."""
    found = (launch for launch in observation.launches if launch.symbol in (name, f"_Z{len(name)}{name}yPf"))
    return sorted(found, key=lambda launch: launch.position)


def pointer(launch, parameter, offset=0):
    return struct.unpack_from("Q", launch.parameters[parameter], offset)[0]


def data(launch, address):
    """The floats from that address on, before and after the launch."""
    assert launch.obstacle is None
    (memory,) = (each for each in launch.memory if 0 <= address - each.address < each.size_bytes)
    assert memory.before.stat().st_size == memory.size_bytes
    offset = address - memory.address
    return [path and np.fromfile(path, np.float32, N, offset=offset).tolist() for path in (memory.before, memory.after)]


def test_the_program_behaves_as_it_does_by_hand(app):
    for run in (app.surveyed, app.captured):
        assert (run.output, run.profile.exit_status, run.profile.gaps) == ("refused 1\ncudaSuccess\n", 0, ())


def test_every_launch_and_all_the_time_is_in_some_group(app):
    for kernel in app.surveyed.profile.kernels:
        groups = [launch for launch in app.surveyed.launches if launch.symbol == kernel.symbol]
        assert sum(group.count for group in groups) == kernel.launches, kernel.name
        assert sum(group.time_ms for group in groups) == pytest.approx(kernel.time_ms), kernel.name
    times = [launch.time_ms for launch in app.surveyed.launches]
    assert times == sorted(times, reverse=True) and min(times) > 0


def test_a_survey_copies_nothing_and_groups_by_scalars(app):
    whole, half = of(app.surveyed, "add_one")
    assert (whole.count, whole.grid, whole.block, whole.parameters[1]) == (3, (2, 1, 1), (32, 1, 1), b"\0\1\0\0")
    assert (half.count, half.parameters[1]) == (1, struct.pack("i", N // 2))
    assert len({each.time_ms for each in of(app.surveyed, "counted") if each.count == 1}) > 1  # Times of their own.
    assert [(each.address, each.size_bytes, each.before) for each in whole.memory] == [(pointer(whole, 0), 4 * N, None)]
    with whole.code.open("rb") as file:
        assert ELFFile(file).get_section_by_name(".text.add_one")


def test_the_second_launch_is_copied_to_private_files(app):
    assert [launch.key for launch in app.captured.launches] == [launch.key for launch in app.surveyed.launches]
    launch = of(app.captured, "add_one")[0]
    assert data(launch, pointer(launch, 0)) == [list(COUNTING + 1), list(COUNTING + 2)]
    assert launch.memory[0].after.stat().st_mode & 0o777 == 0o600 and launch.count == 3 and launch.code.is_file()
    assert of(app.captured, "nothing")[0].obstacle is None


def test_pointers_in_a_struct_and_a_null_one(app):
    without, with_bias = of(app.captured, "in_struct")
    assert (pointer(without, 1), len(without.memory), len(with_bias.memory)) == (0, 2, 2)
    assert data(without, pointer(without, 0)) == [list(COUNTING), None]
    assert data(without, pointer(without, 0, 16)) == [list(COUNTING), list(3 * COUNTING)]


def test_pointers_into_one_allocation(app):
    apart, in_place = of(app.captured, "twice")
    assert (len(apart.memory), len(in_place.memory)) == (1, 1)
    assert data(apart, pointer(apart, 1)) == [list(COUNTING[128:]), list(2 * COUNTING[:128])]


def test_variables(app):
    variables = of(app.captured, "with_variables")[0].variables
    assert variables.keys() == of(app.surveyed, "with_variables")[0].variables.keys() == {"factors", "calls"}
    assert (variables["factors"].before.read_bytes(), variables["factors"].after) == (struct.pack("2f", 1, 5), None)
    assert (variables["calls"].before.read_bytes(), variables["calls"].after.read_bytes()) == (bytes(4), b"\1\0\0\0")


def test_a_tensor_map(app):
    (launch,) = of(app.captured, "with_map")
    (found,) = launch.descriptors
    layout = found.layout
    assert (found.parameter, found.offset, layout.sizes, layout.strides, layout.box) == (1, 0, (32, 8), (128,), (16, 4))
    assert (layout.data_type, layout.steps, layout.swizzle, layout.l2_promotion) == (7, (1, 1), 2, 2)
    assert data(launch, found.address)[0][:2] == [64, 65]


def test_the_drivers_own_ways_to_launch(app):
    (packed,), (extended,) = of(app.captured, "packed"), of(app.captured, "extended")
    assert (packed.parameters[0], packed.parameters[2]) == (b"\3", b"\x28\0")
    assert data(packed, pointer(packed, 1))[1][0] == 43
    assert (extended.grid, extended.cluster, extended.shared_bytes, packed.cluster) == ((4, 1, 1), (2, 1, 1), 128, None)
    assert data(extended, pointer(extended, 0))[1][0] == 10


def test_managed_pinned_and_pooled_memory(app):
    (launch,) = of(app.captured, "memories")
    assert [data(launch, pointer(launch, i)) for i in range(2)] == [[list(COUNTING), None], [[100] * N, None]]
    assert data(launch, pointer(launch, 2))[1] == list(COUNTING + 100)


def test_memory_that_is_mapped_in_pieces_and_a_pointer_to_its_end(app):
    (launch,) = of(app.captured, "in_pieces")
    assert [(each.address, each.size_bytes) for each in launch.memory] == [(pointer(launch, 0), 2**22)]
    assert data(launch, pointer(launch, 1) - 4 * N)[1][-1] == 14


def test_of_a_pool_only_what_follows_each_pointer_is_copied(app):
    (launch,) = of(app.captured, "in_pool")
    assert [(each.address, each.is_partial) for each in launch.memory] == [(pointer(launch, i), True) for i in (0, 1)]
    assert MOST_BYTES / 2 < sum(each.size_bytes for each in launch.memory) <= MOST_BYTES
    assert data(launch, pointer(launch, 1))[1] == list(COUNTING + 12)


def test_a_launch_outside_a_graph_stands_for_those_in_it(app):
    (launch,), (recorded,) = of(app.captured, "also_in_graph"), of(app.surveyed, "only_in_graph")
    assert data(launch, pointer(launch, 0)) == [list(COUNTING + 21), list(COUNTING + 24)]
    assert (launch.count, launch.beside_graphs, recorded.count, recorded.obstacle) == (4, True, 6, obstacle("graph"))


def test_a_counter_does_not_make_a_group_of_each_launch_or_hide_a_size(app):
    launches = of(app.captured, "counted")
    assert len(launches) == 33 and [launch.count for launch in launches[-2:]] == [869, 100]
    assert data(launches[-1], pointer(launches[-1], 0))[1][0] == 900


def test_a_seed_that_differs_between_runs_is_taken_as_it_comes(app):
    (first,), (second,) = of(app.surveyed, "seeded"), of(app.captured, "seeded")
    assert first.parameters[1] != second.parameters[1]
    assert data(second, pointer(second, 0))[1][0] == struct.unpack("i", second.parameters[1])[0]


def test_launches_of_several_threads(app):
    (launch,) = of(app.captured, "threaded")
    before, after = data(launch, pointer(launch, 0))
    assert launch.count == 800 and after[0] > before[0]


def test_what_cannot_be_replayed_has_an_obstacle_and_leaves_no_data(app):
    assert {launch.symbol: launch.obstacle for launch in app.captured.launches if launch.obstacle} == {
        "only_in_graph": obstacle("graph"),
        "beside_graph": obstacle("graph"),
        "_Z8texturedyPf": obstacle("texture"),
        "with_table": obstacle("pointers"),
        "with_stored_map": obstacle("stored_map"),
        "too_large": too_large(2**24 + 12, MOST_BYTES),
    }
    memories = [each for launch in app.captured.launches for each in (*launch.memory, *launch.variables.values())]
    files = {path for memory in memories for path in (memory.before, memory.after) if path}
    assert files == set(next(iter(files)).parent.glob("data-*"))


@on_the_host
def test_keys_hold_across_runs_and_processes_and_one_process_copies(app):
    command = ("sh", "-c", "./app one & ./app one; wait")
    (launch,) = app.survey(*command).launches
    assert (launch.key, launch.count) == (of(app.surveyed, "add_one")[0].key, 2)
    (copied,) = app.capture([launch], *command).launches
    assert data(copied, pointer(copied, 0)) == [list(COUNTING), list(COUNTING + 1)]
    assert len(list(copied.memory[0].before.parent.glob("data-*"))) == 4  # With the two variables.


@on_the_host
def test_a_kernel_that_fails_and_one_that_does_not_recur(app):
    wanted = [*of(app.survey("./app", "fail"), "failing"), *of(app.surveyed, "twice")[:1]]
    run = app.capture(wanted, "./app", "fail")
    expected = [obstacle("failed", "CUDA_ERROR_LAUNCH_FAILED"), did_not_recur(run.profile)]
    assert ([launch.obstacle for launch in run.launches], run.profile.exit_status) == (expected, 1)


@on_the_host
def test_a_program_that_hangs_keeps_its_launches_and_is_ended(app):
    run = app.survey("./app", "hang", limit_s=1)
    assert (run.profile.ending, [launch.count for launch in run.launches]) == ("timeout", [1])
    until(lambda: is_gone(int(run.output.split()[1])))


@on_the_host
def test_endless_sizes_make_a_bounded_number_of_groups(app):
    assert len(of(app.survey("./app", "grids"), "nothing")) == 2048


@on_the_host
def test_output_is_kept_and_shown_unless_quiet(app, capfd):
    command = ["sh", "-c", "seq 100000; echo $WORD ${PYTORCH_NO_CUDA_MEMORY_CACHING:-cached} >&2"]
    loud = app.observer.survey(Program(command, app.folder, 60, {"WORD": "last"}), app.folder)
    assert loud.output.endswith("100000\nlast cached\n") and len(loud.output) < 10**5
    assert capfd.readouterr().err.endswith(loud.output)
    launch = of(app.surveyed, "add_one")[0]
    assert app.capture([launch], *command).output.endswith("\ncached\n")
    assert app.capture([launch.replace(beside_graphs=False)], *command).output.endswith("\n1\n")
    assert capfd.readouterr().err == ""


def test_a_missing_working_folder_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="working folder"):
        Observer(tmp_path).survey(Program(["true"], tmp_path / "absent", 60), tmp_path)


def test_the_library_needs_no_cpp_runtime(tmp_path):
    with built_library(find_toolchain(), tmp_path).open("rb") as file:
        needed = [tag.needed for tag in ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    assert "libc.so.6" in needed and not any("c++" in name for name in needed)


@pytest.mark.gpu
def test_on_a_gpu_a_kernel_that_pytorch_loads_has_an_allocation_for_each_tensor(tmp_path):
    require_gpu()
    if not importlib.util.find_spec("torch") or not shutil.which("nvcc"):
        pytest.skip("needs torch and nvcc")
    for name in ("extension.py", "extension.cu"):
        shutil.copy(PROGRAMS / name, tmp_path)
    build = ["nvcc", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "extension.cu", "-o", "scale.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    app, command = App(tmp_path), (sys.executable, "extension.py")
    surveyed = app.survey(*command)
    (wanted,) = of(surveyed, "scale")
    assert (surveyed.profile.exit_status, wanted.count, bool(wanted.code)) == (0, 3, True), surveyed.output
    captured = app.capture([wanted], *command)
    (launch,) = captured.launches
    assert captured.profile.exit_status == 0, captured.output
    assert [each.size_bytes for each in launch.memory] == [4 * N, 4 * N]
    assert data(launch, pointer(launch, 1)) == [list(2 * COUNTING), list(4 * COUNTING)]
