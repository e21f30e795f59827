"""A compiler quotes the files that it reads, so a model's code may name only those that the model could read."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from mctl.kernels.cpp.source import SourceTree
from mctl.kernels.languages import language_named
from mctl.kernels.load.rewrite import read_rewritten
from mctl.kernels.load.target import read_target
from mctl.records.errors import InputError
from support.targets import write_target


@pytest.fixture
def check(tmp_path):
    (tmp_path / "k.data").mkdir()
    for name in ("own.def", "other.cuh", "secrets.h", "token", "notes.txt", ".env", "k.data/0-0-x.npy"):
        (tmp_path / name).write_text("")
    (tmp_path / "link.h").symlink_to(".env")
    (tmp_path / "k.cu").write_text('#define CONFIG "own.def"\n#include "own.def"\n')
    base = SourceTree.read(tmp_path / "k.cu", ())
    return lambda text: language_named("cuda").check_model_written(SimpleNamespace(name="new", text=text), base)


@pytest.mark.parametrize(
    "text",
    [
        '#include "k.data/0-0-x.npy"',
        '#include "secrets.h"',
        "#include <token>",
        '#include "notes.txt"',
        '#include "link.h"',
        '#include "./.env"',
        '#line 1 "/p/.env"\n#error',
        '#define F "/p/.env"\n# 1 F\n#error',
        '%:/*\n*/line 1 "/p/.env"',
        'int a;\n/*\n*/ #include "/p/.env"',
        'auto a = R"(" /* )";\n#include "/p/.env"\n// */',
        'int a;\n#inc\\\r\nlude "/p/.env"',
        'int a;\n#inc\\ \nlude "/p/.env"',
        'int a;\r#include "/p/.env"',
        '??=include "/p/.env"',
        '#define CONFIG "/p/.env"\n#include "other.cuh"',
        "#include <thrust/detail/config.h>\n#define h env\n#include <thrust/universal_allocator.h>",
        '#define CONFIG 1 /*\n*/ / p / x\n#include "other.cuh"',
        '#define CONFIG 1.env\n#include "other.cuh"',
        '#define STR(x) #x\n#include "other.cuh"',
        '#include "0a1b2c3d-1-macros.cu"\n#include "other.cuh"',
    ],
)
def test_a_file_that_a_model_may_not_read_cannot_be_named(check, text):
    with pytest.raises(InputError, match="a model's code cannot"):
        check(text)


@pytest.mark.parametrize(
    "text",
    [
        '#include "own.def"\r\n#include "other.cuh"  // for dot()\n#include <cuda/std/array>\n#include <cuda_fp16.h>',
        "/* mctl\n# 128 threads won last time\n# line up the tiles\n*/\nint a;  // as in #3",
        'int a;\n// #include "../old.h"\n#define NAME(line) \\\n  #line\n#pragma unroll 4',
        '#define CONFIG "own.def"\n#define N (4 * 32)  // Threads.\n#define T unsigned int\n#include "other.cuh"',
        "#define NDEBUG\n#define EPS 1e-5f\n#include <cub/cub.cuh>\n#define AT(i) x[(i) / 2]",
    ],
)
def test_ordinary_code_passes(check, text):
    check(text)


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ({"flags": ["'-DCONFIG=\"/p/.env\"'"]}, '-DCONFIG="/p/.env"'),
        ({"flags": ["--define-macro=h=env"]}, "--define-macro=h=env"),
        ({"options": {"O": ["", "-D h=env"]}}, "-Dh=env"),
        ({"params": {"V": [0, "env"]}, "baseline": {"V": 0}}, "V = env"),
        ({"params": {"W": [0, 1]}, "baseline": {"W": 0}, "derived": {"V": "'env' if W else 1"}}, "V = env"),
        ({"params": {"V": ["Row", "float4", 0.5]}, "baseline": {"V": 0.5}, "flags": ["-DN=4", "-DNDEBUG"]}, None),
    ],
)
def test_flags_and_parameters_define_no_macro_that_could_spell_a_path(tmp_path, keys, refused):
    base = read_target(write_target(tmp_path, "y[i] = V;", 'V = [0, "Row"]', tables="[baseline]\nV = 0"))
    own = {key: base.tables[key] for key in ("kernel", "params", "baseline", "launch")} | keys
    arguments = SimpleNamespace(name="new"), base, read_rewritten(base, tmp_path / "k.cu", own)
    with pytest.raises(InputError, match=f"cannot set the macro `{refused}`") if refused else nullcontext():
        language_named("cuda").check_model_keys(*arguments)
