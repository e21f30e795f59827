import ast
import inspect
import os
import subprocess
import textwrap
import types
from dataclasses import replace
from pathlib import Path

import pytest

from mctl.kernels.pytorch.drop_in.module import Served, drop_in, drop_in_test
from mctl.kernels.pytorch.drop_in.sources import Source, as_function
from mctl.kernels.pytorch.messages import Call, Code, Facts, Probed, Problem, TensorType
from mctl.records.errors import InputError
from support.backends import require_gpu
from support.pytorch import torch_python

ORIGINAL = """
from __future__ import annotations
import dataclasses
import torch
from torch import nn

POWER: int = 2
OFFSET = torch.zeros(())

@dataclasses.dataclass
class Settings:
    sizes: list[int]

SETTINGS = Settings([1])

def shift(x: Undefined):
    return x + SETTINGS.sizes[0] + OFFSET  # the original's comment

class Model(nn.Module):
    def __init__(self, size, scale=2.0):
        super(Model, self).__init__()
        self.linear = nn.Linear(size, size)
        self.act = nn.Hardtanh(-9.0, 9.0)
        self.scale = scale
        self.mask = torch.ones(size)
        self.settings, self.unused = SETTINGS, (torch.tanh, {"a": 1.5})

    def forward(self, x, gain):
        return shift(self.act(self.linear(x))) ** POWER * self.scale * gain * self.mask * getattr(self, "extra", 1)

def get_inputs():
    return [torch.rand(3, 4), 0.5]

def get_init_inputs():
    return [4]
"""
REWRITE = '''"""mctl
language = "triton"
"""
import random
import torch
import triton
import triton.language as tl
from model import Model as Base

torch.manual_seed(7)
random.seed(7)
torch.backends.cuda.matmul.allow_tf32 = True
POWER = 1
RUNS = []

@torch.library.custom_op("mine::product", mutates_args=())
def product(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, w, b)

@triton.jit
def shift(x, factor, N: tl.constexpr):  # the rewrite's comment
    places = tl.arange(0, 16)
    value = tl.minimum(tl.maximum(tl.load(x + places, places < N), -9.0), 9.0) + 1
    tl.store(x + places, value * value * factor, places < N)

class ModelNew(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.factor = Base(size).scale * POWER
        self.w = torch.nn.Parameter(torch.zeros(size, size))
        self.b = torch.nn.Parameter(torch.zeros(size))
        self.product = lambda x: torch.ops.mine.product(x, self.w, self.b)

    def forward(self, x, gain):
        y = self.product(x)
        shift[(1,)](y, self.factor * gain, 12)
        RUNS.append(self.w.data_ptr())
        return y

if __name__ == "__main__":
    raise SystemExit
'''
# It keeps its weight in another layout and a view of its bias, and returns other strides.
OWN_LAYOUT = """
import torch
from model import *

@torch.library.custom_op("mine::product", mutates_args=())
def product(x: torch.Tensor, transposed: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
    return x @ transposed + row

class ModelNew(Model):
    def __init__(self, size):
        super().__init__(size)
        self.linear.weight.data = self.linear.weight.data.t().contiguous().t()
        self.row = self.linear.bias.data[None]

    def forward(self, x, gain):
        transposed = self.linear.weight.as_strided((4, 4), (4, 1))
        return (shift(self.act(product(x, transposed, self.row))) ** 2 * self.scale * gain).t().contiguous().t()
"""
FUNCTION = """
import torch
BLOCKS = []

def accumulate(total, x, block=1):
    BLOCKS.append(block)
    total += x
    assert block != 13, "no such kernel"
    return total, x.sum()

def inputs(n):
    return [torch.rand(n), torch.rand(n)]
"""
INSTANCE = """
import torch
net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout().eval())

def inputs():
    return [torch.rand(3, 4)]
"""
CLOSURE = """
import torch

def times(factor):
    return lambda x: x * factor

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.step = times(2), self.twice
        self.both = lambda x: self.step(x)

    def twice(self, x):
        return self.scale(self.scale(x))

    def forward(self, x, gain):
        return self.both(x) * gain

def get_inputs():
    return [torch.rand(3, 4), 0.5]
"""
X, ROW, SQUARE = (
    TensorType("float32", (3, 4), (4, 1)),
    TensorType("float32", (4,), (1,)),
    TensorType("float32", (4, 4), (4, 1)),
)
LINEAR = {"linear.weight": SQUARE, "linear.bias": ROW}
PROBLEM = Problem(Code("/project/model.py", ORIGINAL, "Model"), "get_inputs", "get_init_inputs")
FACTS = Facts(
    "2", "3", "cpu", "cpu", False, True, True, LINEAR, (), (Call((X, 0.5), (X,), "0", (), 0, 96, "float64"),), 1
)


def rewrite(text, weights=None, path="/rewrites/one.py"):
    return [Served(Code(path, text, "ModelNew"), (0,), Probed(1, (True,), weights or {name: name for name in LINEAR}))]


def drop_ins():
    yield "rewritten", PROBLEM, FACTS, rewrite(REWRITE, {"w": "linear.weight", "b": "linear.bias"})
    yield "own_layout", PROBLEM, FACTS, rewrite(OWN_LAYOUT)
    yield "unbuilt", PROBLEM, FACTS, rewrite("import no_such_compiler")
    yield "other_card", PROBLEM, replace(FACTS, card="H100"), rewrite(OWN_LAYOUT)
    yield "wrong", PROBLEM, FACTS, rewrite(OWN_LAYOUT.replace("* gain", "* gain * 1.001"))
    yield "compiled", PROBLEM, FACTS, [replace(rewrite("")[0], code=replace(PROBLEM.original, mode="max-autotune"))]

    closure = Code("/project/closure.py", CLOSURE, "Model")
    served = Served(replace(closure, text=CLOSURE + "# edited"), (0,), Probed(1, (True,), {}))
    yield "closure", Problem(closure, "get_inputs", None), replace(FACTS, weights={}), [served]

    function = Code("/project/sums.py", FUNCTION, "accumulate", {"block": 1})
    vectors = [TensorType("float32", (n,), (1,)) for n in (4, 8, 12, 16)]
    calls = tuple(Call((v, v), (v, TensorType("float32", (), ())), "(0, 1)", (0,), 0, 0, "float64") for v in vectors)
    problem = Problem(function, "inputs", None, tuple({"n": v.shape[0]} for v in vectors))
    facts = replace(FACTS, training=None, weights={}, calls=calls)
    table = [
        Served(replace(function, keywords={"block": b}), s, Probed(1, (), {})) for b, s in ((2, (0, 2)), (3, (1,)))
    ]
    yield "table", problem, facts, table
    yield "late_failure", problem, facts, [replace(table[0], code=replace(function, keywords={"block": 13}))]

    instance = Code("/project/net.py", INSTANCE, "net")
    changed = {"1.running_mean": ROW, "1.running_var": ROW, "1.num_batches_tracked": TensorType("int64", (), ())}
    weights = {"0.weight": SQUARE, "0.bias": ROW, "1.weight": ROW, "1.bias": ROW} | changed
    call = Call((X,), (X,), "0", (), 0, 0, "float64")
    facts = replace(FACTS, weights=weights, changed_weights=tuple(changed), calls=(call,))
    edited = replace(instance, text=INSTANCE + "# edited\n")
    served = Served(edited, (0,), Probed(1, (True, False), {name: name for name in weights}))
    yield "instance", Problem(instance, "inputs", None), facts, [served]


@pytest.mark.torch
@pytest.mark.slow
def test_drop_ins_in_torch(tmp_path):
    for name, problem, facts, served in drop_ins():
        (tmp_path / f"{name}.py").write_text(drop_in(problem, facts, served, ["It is faster."]))
        (tmp_path / f"generated_{name}.py").write_text(drop_in_test(problem, facts, name))
    (tmp_path / "test_checks.py").write_text((Path(__file__).parent / "drop_in_checks.py").read_text())
    command = [torch_python(), "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "test_checks.py"]
    environment = os.environ | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1", "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


ON_A_CARD = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(x) * 2

def get_inputs():
    return [torch.rand(3, 4)]
"""
DOUBLING = """
import triton
import triton.language as tl
from model import Model

@triton.jit
def double(x):
    places = tl.arange(0, 16)
    tl.store(x + places, 2 * tl.load(x + places, places < 12), places < 12)

class ModelNew(Model):
    def forward(self, x):
        y = self.linear(x)
        double[(1,)](y)
        return y
"""


@pytest.mark.gpu
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [Code("/r.py", DOUBLING, "ModelNew"), Code("/model.py", ON_A_CARD, "Model", mode="compile")]
)
def test_the_generated_test_passes_on_a_card(tmp_path, code):
    require_gpu()
    card = subprocess.check_output(
        [torch_python(), "-c", "import torch; print(torch.cuda.get_device_name())"], text=True
    )
    problem = Problem(Code("/model.py", ON_A_CARD, "Model"), "get_inputs", None)
    call = Call((X,), (X,), "0", (), 0, 96, "float64")
    facts = replace(FACTS, device="cuda", card=card.strip(), tf32_matmul=True, calls=(call,))
    (tmp_path / "fast.py").write_text(drop_in(problem, facts, [replace(rewrite("")[0], code=code)], []))
    (tmp_path / "check.py").write_text(drop_in_test(problem, facts, "fast"))
    done = subprocess.run([torch_python(), tmp_path / "check.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("passed ")) == (0, 5), done.stdout + done.stderr


def embedded(text, postponed=False):
    function = as_function(Source.of(Code("/p/r.py", text, "")), "source", Path("/p/model.py"), postponed)
    outer, inner = {}, {"__name__": "embedded", "_original": types.SimpleNamespace(a=5)}
    exec(function, outer)
    types.FunctionType(outer["source"].__code__, inner)()
    return inner


@pytest.mark.parametrize(
    "text",
    [
        "n = 1\ndef f():\n    global n\n    n += 1\nf()\nresult = n",
        "n = 1\nclass A:\n    n = n + 1\nresult = A.n, A.__qualname__",
        "result = '''a\n  b\n\nc'''",
        "n = 2\nresult = f'''a\n{n}\n c'''",
        "result = 'a\\\nb'",
        "é = 'é'; result: tuple = (\n    é,\n    2)\nother: int",
        "result: int = (1 +\n 2)",
        "result: int = (n := 3)",
        "from math import *\nresult = floor(2.5)",
        "if True:\n\tglobal result\n\tresult = 1\r\n",
        "try:\n    import no_such_thing as result\nexcept ImportError as error:\n    result = [i for i in range(2)]",
        "from __future__ import annotations; import math\ndef f(x: Missing) -> A[B]: ...\nresult = f.__annotations__",
        "result = 1\nif __name__ == '__main__':\n    result = 2",
        "def same(f): return f\n@same\ndef f():\n    return '''a\nb'''\nresult = f()",
    ],
)
def test_a_source_means_the_same_inside_a_drop_in(text):
    plain = {"__name__": "plain"}
    exec(text, plain)
    assert embedded(text)["result"] == plain["result"]


@pytest.mark.parametrize(
    "text",
    [
        "from model import a as result",
        "from .model import a\nresult = a",
        "import math, model\nresult = math.floor(model.a)",
        "from . import model as m\nresult = m.a",
        "def f():\n    from p.model import a\n    return a\nresult = f()",
    ],
)
def test_a_rewrite_imports_the_drop_ins_own_original(text):
    assert embedded(text)["result"] == 5


def test_a_kernel_with_an_outdented_string_can_still_be_dedented():
    source = Source.of(Code("r.py", "@jit\ndef kernel():\n    asm('''\nmov;\n''')\n", ""))
    kernel = "".join(inspect.getblock(as_function(source, "source", None, False).splitlines(True)[3:]))
    assert ast.dump(ast.parse(textwrap.dedent(kernel))) == ast.dump(source.tree)


def test_the_text_keeps_comments_and_the_sentences_stay_text():
    sentence = 'Quotes """ and \\N stay text.'
    text = drop_in(PROBLEM, FACTS, rewrite(REWRITE), [sentence])
    assert sentence in ast.get_docstring(ast.parse(text))
    assert "# the original's comment" in text and "# the rewrite's comment" in text
    assert "language = " not in text and "SystemExit" not in text


def test_neighbours_are_named_or_refused(tmp_path):
    (tmp_path / "layers.py").touch()
    served = rewrite("import layers", path=str(tmp_path / "rewrite.py"))
    beside = replace(PROBLEM, original=replace(PROBLEM.original, path=str(tmp_path / "model.py")))
    assert "since it imports layers.py" in drop_in(beside, FACTS, served, [])
    with pytest.raises(InputError, match=r"it imports layers\.py"):
        drop_in(PROBLEM, FACTS, served, [])


@pytest.mark.parametrize(
    ("problem", "served", "words"),
    [
        (PROBLEM, [], "no winner"),
        (PROBLEM, rewrite("") * 2, "shapes are not the target's"),
        (PROBLEM, rewrite("def ("), "not valid Python"),
        (PROBLEM, rewrite("", {"w": "absent"}), "'absent'"),
        (replace(PROBLEM, inputs="_load"), rewrite(""), "needs the name _load"),
    ],
)
def test_what_cannot_be_a_drop_in_is_refused(problem, served, words):
    with pytest.raises(InputError, match=words):
        drop_in(problem, FACTS, served, [])


def test_the_test_needs_a_name_that_can_be_imported():
    with pytest.raises(InputError, match="cannot import"):
        drop_in_test(PROBLEM, FACTS, "25_Swish")


@pytest.mark.parametrize(("device", "tolerance"), [("cuda", "0.01"), ("cpu", "0.0001")])
def test_the_test_allows_tf32_where_it_was_used(device, tolerance):
    assert f"'float32': {tolerance}," in drop_in_test(PROBLEM, replace(FACTS, device=device), "fast")
