import pytest

from mctl.kernels.pytorch.schema import is_pytorch_target
from mctl.kernels.pytorch.target import read_pytorch_target
from mctl.records.errors import InputError

INPUTS = "\ndef get_inputs():\n    return []\n"
MODEL = f"raise SystemExit('it was run')\nclass Model: ...\nclass Other: ...{INPUTS}def get_init_inputs(): return []\n"
FUNCTION = f"TILE: int = 64  # é\nSUM = 1 + 1\ndef helper(): ...\ndef f(x, n, BLOCK=32): return helper(){INPUTS}"


def read(folder, source, keys=None, table=""):
    (folder / "m.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    (folder / "m.toml").write_text(f'{keys}\n[pytorch]\nsource = "m.py"\n{table}')
    path = folder / ("m.py" if keys is None else "m.toml")
    assert is_pytorch_target(path)
    return read_pytorch_target(path)


def test_a_file_in_kernelbenchs_form_is_read_and_not_run(tmp_path):
    target = read(tmp_path, MODEL)
    problem = target.problem("cold")
    assert (problem.original.name, problem.init_inputs, problem.shapes) == ("Model", "get_init_inputs", ({},))
    assert [target.code(target.in_mode(mode)).mode for mode in target.modes] == ["eager", "compile", "max-autotune"]


def test_a_parameter_is_a_keyword_or_else_a_constant_and_the_code_gives_the_baseline(tmp_path):
    target = read(tmp_path, FUNCTION, "params = { BLOCK = [16, 32], TILE = [8, 128] }")
    assert (target.source.name, target.source.baseline, target.modes) == ("f", {"BLOCK": 32, "TILE": 64}, ("eager",))
    code = target.code({"BLOCK": 16, "TILE": 128})
    assert (code.text, code.keywords) == (FUNCTION.replace("64", "128"), {"BLOCK": 16})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_source_as_windows_saves_it_gives_the_same_code(tmp_path, encoding):
    target = read(tmp_path, FUNCTION.replace("\n", "\r\n").encode(encoding), "params = { TILE = [8] }")
    assert target.code({"TILE": 8}).text.replace("é", "").startswith("TILE: int = 8  # ")
    assert target.code({"TILE": 8}).text.endswith(FUNCTION.partition("\n")[2])


@pytest.mark.parametrize(
    ("source", "keys", "table", "said"),
    [
        ("def f(:", None, "", "m.py: line 1: not valid Python"),
        ("import triton", None, "", "no function `get_inputs`.*\n.*mctl init m.py"),
        (f"def f(): ...\ndef g(): ...{INPUTS}", None, "", "it could be `f` or `g`"),
        ("def f(): ...\ndef get_inputs(M): ...", None, "", "needs a value for `M`"),
        (FUNCTION, "shapes = [{ M = 1 }]", "", r"shapes\[0\].M: `get_inputs` takes no such argument"),
        (FUNCTION, "", 'name = "helpr"', "defines no `helpr`\n.*did you mean `helper`"),
        (FUNCTION, "params = { BLOK = [1] }", "", "params.BLOK: is neither.*\n.*did you mean `BLOCK`"),
        (FUNCTION, "params = { SUM = [1] }", "", "does not give it one plain value"),
        (FUNCTION, "params = { n = [1, 2] }", "", "baseline.n: m.py does not say which value you ship"),
        (FUNCTION, "params = { TILE = [8] }\nbaseline = { TILE = 8 }", "", "m.py sets it to 64"),
        (FUNCTION, 'params = { TILE = [8] }\nrestrictions = ["TLE > 1"]', "", "unknown name `TLE`"),
        (FUNCTION, "", "tf_32 = true", "did you mean `tf32`"),
    ],
)
def test_a_mistake_is_named(tmp_path, source, keys, table, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, source, keys, table)


def test_the_hashes_cover_the_neighbours_that_it_imports_and_not_the_budget(tmp_path):
    (tmp_path / "layers").mkdir()
    (tmp_path / "layers" / "norm.py").write_text("from . import eps")
    (tmp_path / "layers" / "eps.py").write_text("EPS = 1")
    source = f"from layers.norm import *\n{MODEL}"
    before = read(tmp_path, source, "").hashes
    assert read(tmp_path, source, "budget = { trials = 5 }").hashes == before
    (tmp_path / "layers" / "eps.py").write_text("EPS = 2")
    after = read(tmp_path, source, "").hashes
    assert [path for path in after if after[path] != before[path]] == [str(tmp_path / "layers" / "eps.py")]


def test_a_rewrite_has_its_own_constants_and_must_define_the_module(tmp_path):
    target = read(tmp_path, MODEL)
    own = target.rewritten("r", "W = 4\nclass Model: ...\nclass ModelNew: ...", {"params": {"W": [2, 8]}})
    assert (own.name, own.baseline, own.code({"W": 8}).text[:5]) == ("ModelNew", {"W": 4}, "W = 8")
    with pytest.raises(InputError, match="neither `ModelNew` nor `Model`"):
        target.rewritten("r", "def kernel(): ...", {})
    with pytest.raises(InputError, match="launch: unknown key"):
        target.rewritten("r", "class ModelNew: ...", {"launch": {}})
