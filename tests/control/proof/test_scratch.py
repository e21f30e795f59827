"""Scratch copies of real projects. A C program stands in for CUDA, since only the build and the paths matter."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from mctl.control.proof.build_line import with_build
from mctl.control.proof.scratch import BuildError, ScratchProgram
from mctl.kernels.target.captured import MANIFEST
from mctl.records.errors import InputError
from mctl.records.proof import UserProgram

MAIN = """#include <stdio.h>
#include "value.h"
int main(int count, char** words) {
  char data[16] = "";
  if (count > 1) fgets(data, 16, fopen(words[1], "r"));
  if (count > 2) fputs("written", fopen(words[2], "w"));
  printf("%d%s", VALUE, data);
}
"""
PATCHED = b"#define VALUE 2\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def shell(line, folder):
    subprocess.run(line, shell=True, cwd=folder, check=True, capture_output=True)


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def printed(top, project, command, texts, folder=None, build=None, **fields):
    """What the patched copy prints. Nothing under `top` may change."""
    before = state(top)
    program = UserProgram(command=tuple(map(str, command)), folder=folder or project, build=build, **fields)
    with closing(ScratchProgram(project, with_build(project, program), 60)) as scratch:
        run = scratch.built({project / name: data for name, data in texts.items()}).program
        done = subprocess.run(run.command, cwd=run.folder, env=run.environment, capture_output=True, text=True)
    assert not scratch.folder.exists()
    assert state(top) == before
    return done.stdout + done.stderr


@pytest.fixture
def made(tmp_path):
    """Its Makefile does not list the header, and its objects are up to date."""
    makefile = (
        "all: app\napp: main.o libold.a\n\tcc -o app main.o\nlibold.a:\n\tar rc $@\nmain.o: main.c\n\tcc -c main.c\n"
    )
    project = write(tmp_path / "my project", {"main.c": MAIN, "value.h": "#define VALUE 1\n", "Makefile": makefile})
    shell("make", project)
    return project


def test_old_objects_are_built_again_and_ignored_data_is_there(tmp_path, made):
    write(made, {".gitignore": "*.o\ninput/\n", "input/data": " read", f"k.data/{MANIFEST}": "{}"})
    shell("git init -q && git add -f main.o main.c", made)
    command = [made / "app", made / "input/data", made / "output"]
    assert printed(tmp_path, made, command, {"value.h": PATCHED}) == "2 read"
    assert printed(tmp_path, made, ["ls"], {}).split() == [
        *("Makefile", "app", "input", "libold.a", "main.c", "main.o", "value.h")
    ]


def test_a_build_that_keeps_what_it_finds_starts_without_it(tmp_path, made):
    write(made, {"build.sh": "[ -f libv.so ] || cc -o libv.so main.c; cp libv.so app"})
    shell("sh build.sh", made)
    assert printed(tmp_path, made, ["./app"], {"value.h": PATCHED}, build="sh build.sh") == "2"


def test_a_library_that_the_build_needs_and_cannot_make_is_kept(tmp_path, made):
    assert printed(tmp_path, made, ["./app"], {"value.h": PATCHED}, build="cc -o app main.c libold.a") == "2"


def test_what_lies_above_the_project_is_read_and_not_written(tmp_path):
    makefile = "include ../../common/make.config\nrelease:\n\t$(COMPILER) main.c -o app\n\tcp app ../../bin/app\n"
    project = write(tmp_path / "cuda/one", {"main.c": MAIN, "value.h": "#define VALUE 1\n", "Makefile": makefile})
    write(tmp_path, {"common/make.config": "COMPILER = cc\n", "data/in": " above", "bin/app": ""})
    shell("make", project)
    assert printed(tmp_path, project, ["./app", "../../data/in", "../../data/out"], {"value.h": PATCHED}) == "2 above"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_cmake_build_folder_keeps_its_settings_and_builds_the_copy(tmp_path):
    lists = 'add_executable(app main.c)\ntarget_compile_definitions(app PRIVATE "EXTRA=${EXTRA}")\n'
    top = "cmake_minimum_required(VERSION 3.10)\nproject(p C)\nadd_subdirectory(src)\n"
    files = {"CMakeLists.txt": top, "src/CMakeLists.txt": lists, "src/main.c": MAIN, "src/value.h": "#define VALUE 1\n"}
    project = write(tmp_path / "my project", files | {"build/data": " beside"})
    shell("cmake -B build -DEXTRA=40 && cmake --build build", project)
    patch = {"src/value.h": b"#define VALUE (2 + EXTRA)\n"}
    assert printed(tmp_path, project, ["src/app", "data"], patch, folder=project / "build") == "42 beside"


@pytest.mark.parametrize("install", ["PYTHONPATH", "pth", "finder"])
def test_python_imports_the_copy_however_the_package_is_found(tmp_path, monkeypatch, install):
    project = write(
        tmp_path / "project", {"src/ops/__init__.py": "VALUE = 1", "run.py": "import ops; print(ops.VALUE)"}
    )
    site = project / f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    real = os.path.realpath(sys.executable)
    write(project, {".venv/pyvenv.cfg": f"home = {os.path.dirname(real)}\n", ".venv/bin/keep": ""})  # noqa: PTH120
    (project / ".venv/bin/python").symlink_to(real)
    if install == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(project / "src"))
    elif install == "pth":
        write(site, {"ops.pth": f"{project / 'src'}\n"})
    else:
        write(site, {"__editable___ops_finder.py": f"MAPPING: dict = {{'ops': {str(project / 'src/ops')!r}}}"})
    assert printed(tmp_path, project, [".venv/bin/python", "run.py"], {"src/ops/__init__.py": b"VALUE = 2"}) == "2\n"


def test_torchs_extensions_are_built_beside_the_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "shared"))
    project = write(tmp_path / "project", {"run.sh": "mkdir $TORCH_EXTENSIONS_DIR; echo > $TORCH_EXTENSIONS_DIR/a.so"})
    assert printed(tmp_path, project, ["sh", "run.sh"], {}) == ""
    assert not (tmp_path / "shared").exists()


def test_an_excluded_folder_is_read_in_place(tmp_path):
    project = write(tmp_path / "project", {"big/data": ""})
    assert printed(tmp_path, project, ["realpath", "big/data"], {}, exclude=("big",)) == f"{project}/big/data\n"


def test_a_build_that_fails_or_makes_no_program_says_so(tmp_path, made):
    with pytest.raises(BuildError, match=r"`make app` failed in a scratch copy: .*error"):
        printed(tmp_path, made, ["./app"], {"value.h": b"#define VALUE )\n"})
    with pytest.raises(BuildError, match="`true` does not make app"):
        printed(tmp_path, made, ["./app"], {}, build="true")


@pytest.mark.parametrize(
    ("makefile", "command", "line"),
    [
        ("out/app: k.cu\n\tnvcc k.cu -o $@\n", ["out/app"], "make out/app"),
        ("sum: s.cu\n\tnvcc s.cu -o out/$@\napp: k.cu\n\tnvcc k.cu -o out/$@\n", ["env", "A=1", "out/app"], "make app"),
        ("fast:\n\tnvcc k.cu -o out/app\ndebug:\n\tnvcc -G k.cu -o out/app\n", ["sh", "-c", "out/app 3 > log"], "make"),
        ("help:\nfast:\n\tnvcc k.cu -o out/app\ndebug:\n\tnvcc -G k.cu -o out/app\n", ["out/app"], None),
        ("other:\n\tnvcc k.cu -o other\n", ["out/app"], None),
    ],
)
def test_the_build_is_inferred_only_where_one_goal_makes_the_program(tmp_path, makefile, command, line):
    write(tmp_path, {"Makefile": makefile, "k.cu": "", "s.cu": "", "out/keep": ""})
    shutil.copy(shutil.which("true"), tmp_path / "out/app")
    program = UserProgram(command=tuple(command), folder=tmp_path)
    if line:
        assert with_build(tmp_path, program).build == line
    else:
        with pytest.raises(InputError, match=r"(?s)how out/app is built.*--build"):
            with_build(tmp_path, program)


def test_an_extension_is_built_as_it_was_installed_and_never_into_the_users_python(tmp_path):
    write(tmp_path, {"setup.py": "CUDAExtension()", "ops/k.cu": ""})
    program, source = UserProgram(command=("python", "test.py"), folder=tmp_path), tmp_path / "ops/k.cu"
    assert with_build(tmp_path, program, [source]).build == "python -m pip install --no-build-isolation ."
    write(tmp_path, {"ops/_C.so": ""})
    assert with_build(tmp_path, program, [source]).build == "python setup.py build_ext --inplace"
    assert with_build(tmp_path, program, [tmp_path / "ops/k.py"]).build is None
    with pytest.raises(InputError, match="would install a scratch copy"):
        with_build(tmp_path, program.replace(build="python setup.py develop"))
