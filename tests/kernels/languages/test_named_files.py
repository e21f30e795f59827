"""A compiler quotes the files that it reads, so a model's code may name only those that the model could read."""

from types import SimpleNamespace

import pytest

from mctl.kernels.cpp.source import SourceTree
from mctl.kernels.languages import language_named
from mctl.records.errors import InputError


@pytest.fixture
def check(tmp_path):
    (tmp_path / "k.data").mkdir()
    for name in ("own.def", "other.cuh", "secrets.h", "token", "notes.txt", ".env", "k.data/0-0-x.npy"):
        (tmp_path / name).write_text("")
    (tmp_path / "link.h").symlink_to(".env")
    (tmp_path / "k.cu").write_text('#include "own.def"\n')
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
    ],
)
def test_ordinary_code_passes(check, text):
    check(text)
