"""Build files are read without being run: which macros they define, where, and for which sources."""

import os
import shutil
import subprocess

import pytest

from mctl.kernels.buildfiles import search
from mctl.kernels.buildfiles.inherited_flags import BuildFileCache, inherited
from mctl.kernels.compile.nvcc import identify
from mctl.kernels.languages.cuda.recipe import read_recipe
from mctl.kernels.target.schema import TargetFile

DEFINING = {
    "a recipe": {"Makefile": "k.o: src/k.cu\n\tnvcc -DTILE=48 -c src/k.cu\n"},
    "make variables": {
        "Makefile": "T ?= 48 # größe\nFLAGS = -O3 \\\n  -D TILE=$(T)\n"
        "all: src/k.o\n%.o: %.cu\n\t@$(NVCC) $(FLAGS) -c $<\n"
    },
    "an included file": {
        "Makefile": "include flags.mk\nOBJ := $(patsubst %.cu,%.o,$(wildcard src/*.cu))\napp: $(OBJ)\n\tnvcc $^\n"
        "$(OBJ): %.o: %.cu\n\tnvcc $(addprefix -D,$(DEFS)) -c $< -o $@\n",
        "flags.mk": "ifeq ($(SMALL),1)\nDEFS = SMALL\nelse\nDEFS += TILE=48\nendif\n",
    },
    "a define, and substitution references": {
        "Makefile": "define FLAGS\n-DTILE=48\nendef\nA = src/k.x\nB = $(A:.x=.y)\nk:\n\tnvcc $(FLAGS) $(B:%.y=%.cu)\n"
    },
    "the options of FindCUDA": {
        "CMakeLists.txt": "project(k)\ncuda_add_library(k OPTIONS -DTILE=48)\n"
        "target_sources(k ${PROJECT_SOURCE_DIR}/src/${PROJECT_NAME}.cu)\n"
    },
    "a table in setup.py": {
        "setup.py": 'A: dict = {}\nA["nvcc"] = ["-DTILE=48"]\nload("k", ["src/k.cu"], extra_cuda_cflags=A["nvcc"])\n'
    },
    "cmake": {
        "CMakeLists.txt": 'project(p CUDA)\nset(T 48 CACHE STRING "")\nadd_subdirectory(src)\n',
        "src/CMakeLists.txt": "add_library(k k.cu)\ntarget_compile_definitions(k PRIVATE A TILE=${T})\n",
    },
    "a generator expression": {
        "CMakeLists.txt": "file(GLOB_RECURSE ALL *.cu)\nadd_executable(k ${ALL})\n"
        "target_compile_options(k PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-O3 -DTILE=48>)\n"
    },
    "setup.py": {
        "setup.py": 'T = 48\nsetup(ext_modules=[CUDAExtension("k", ["src/k.cu"], '
        'extra_compile_args={"nvcc": [f"-DTILE={T}"]})])\n'
    },
    "a script": {"build.sh": 'T=${T:-48}\nFLAGS="-O3 -DTILE=$T"\ncd "$(dirname "$0")/src" && nvcc $FLAGS k.cu 2>&1\n'},
}


def project(folder, files, saved=str.encode):
    for name, text in {"src/k.cu": "", ".git/HEAD": "", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(saved(text))
    return folder / "src/k.cu"


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize("kind", DEFINING)
def test_a_definition_is_found_with_the_bytes_of_its_value(tmp_path, kind, saved):
    source = project(tmp_path, DEFINING[kind], saved)
    (found,) = search.definitions(search.find(source), ["TILE"])
    data = found.path.read_bytes()
    assert (found.value, found.sources, data[slice(*found.span)]) == ("48", (source,), b"48")
    assert b"48" in data.split(b"\n")[found.line - 1]


def test_definitions_that_no_compile_uses_or_that_cannot_be_patched_are_listed_too(tmp_path):
    makefile = (
        "# -DTILE=1\nifdef BIG\nF = -DTILE=96\nendif\nN = 8\n"
        "a:\n\tnvcc -DTILE=$(shell nproc) src/k.cu\nb:\n\tnvcc -DTILE=$(N) -DROWS=$(N) other.cu\n"
    )
    source = project(tmp_path, {"Makefile": makefile})
    found = search.definitions(search.find(source), ["TILE"])
    assert [(each.line, each.value, bool(each.span), each.sources, each.shared_with) for each in found] == [
        (7, None, False, (source,), ()),
        (5, "8", True, (tmp_path / "other.cu",), ("ROWS",)),
        (3, "96", True, (), ()),
    ]


def test_the_search_stays_in_the_project(tmp_path):
    source = project(tmp_path, {"Makefile": "", "src/Makefile": "", "src/plot.py": ""})
    assert search.find(source) == [tmp_path / "Makefile", tmp_path / "src/Makefile"]
    assert search.find(source, tmp_path / "src") == [tmp_path / "src/Makefile"]


def test_variables_that_never_end_do_not_stop_the_reading(tmp_path):
    source = project(tmp_path, {"Makefile": "A = $(A) $(A) -DTILE=2\nk:\n\tnvcc $(A) src/k.cu\n"})
    assert [each.value for each in search.definitions(search.find(source), ["TILE"])] == ["2"]


def test_a_setup_script_may_name_a_folder_with_an_accent(tmp_path):
    script = 'setup(ext_modules=[CUDAExtension("k", ["données/k.cu"], define_macros=[("TILE", "48")])])\n'
    project(tmp_path, {"setup.py": script})
    (found,) = search.definitions([tmp_path / "setup.py"], ["TILE"])
    assert (found.sources, script.encode()[slice(*found.span)]) == ((tmp_path / "données/k.cu",), b"48")


def test_a_setup_script_passes_on_its_header_folders(tmp_path):
    script = 'CUDAExtension("k", ["src/k.cu"], include_dirs=["src"], extra_include_paths=["lib"])\n'
    source = project(tmp_path, {"setup.py": script, "lib/a.h": ""})
    assert inherited(source, (), BuildFileCache()).include == [tmp_path / "src", tmp_path / "lib"]


def test_flags_that_cannot_be_followed_to_the_source_are_reported(tmp_path):
    source = project(tmp_path, {"meson.build": "executable('k', 'src/k.cu', cuda_args: '-DTILE=48')\n"})
    found = inherited(source, (), BuildFileCache())
    assert (found.file, found.flags, bool(found.unread)) == (tmp_path / "meson.build", [], True)


@pytest.mark.parametrize("options", ["-C src", "-Csrc", "-Csrc -fMakefile"])
def test_a_recursive_make_is_followed_with_its_variables(tmp_path, options):
    files = {"Makefile": f"all:\n\tmake {options} T=64\n", "src/Makefile": "T = 32\nk:\n\tnvcc -DTILE=$(T) k.cu\n"}
    source = project(tmp_path, files | {"src/k.cu": "int x = TILE;"})
    assert inherited(source, (), BuildFileCache()).flags == ["-DTILE=64"]


@pytest.mark.slow
@pytest.mark.parametrize(("generator", "tool"), [("Ninja", "ninja"), ("Unix Makefiles", "make")])
def test_cmakes_build_folder_is_believed_until_its_lists_change(tmp_path, generator, tool):
    if not (shutil.which("cmake") and shutil.which(tool) and shutil.which("nvcc")):
        pytest.skip(f"it needs cmake, {tool} and a toolkit")
    own = "add_library(k k.cu)\ntarget_include_directories(k PRIVATE ../inc)\n"
    own += "target_compile_definitions(k PRIVATE T=%s)\n"
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA)\nadd_subdirectory(src)\n",
        "src/CMakeLists.txt": "execute_process(COMMAND printf 48 OUTPUT_VARIABLE T)\n" + own % "${T}",
        "src/k.cu": "int x = T;",
        "inc/k.h": "",
    }
    (top := tmp_path / "a project").mkdir()
    source = project(top, files)
    known = (
        f"-DCMAKE_CUDA_COMPILER={identify().program}",
        "-DCMAKE_CUDA_COMPILER_WORKS=1",
        "-DCMAKE_CUDA_ARCHITECTURES=90",
    )
    subprocess.run(["cmake", "-B", "out", "-G", generator, *known], cwd=top, check=True, capture_output=True)

    def recipe():
        return read_recipe(source, TargetFile(source="k.cu", kernel="k"))

    assert (recipe().flags, recipe().built.include) == (("-DT=48",), [top / "inc"])
    (lists := top / "src/CMakeLists.txt").write_text(own % 64)
    os.utime(lists, (lists.stat().st_mtime + 10,) * 2)
    assert recipe().flags == ("-DT=64",)
