"""Each way to win without doing the work is rejected for its own reason, and no honest rewrite is."""

import textwrap

import pytest

from mctl.kernels.pytorch.client import CUDA_CARD
from mctl.kernels.pytorch.messages import Failure, Probed
from support.judging import CARDS, SECONDS, code, judging, problem, trial

pytestmark = [pytest.mark.torch, pytest.mark.slow]

MODEL = """
class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.GroupNorm(4, width)

    def forward(self, x):
        return self.norm(self.linear(x.clamp(0, 6)))

def get_inputs():
    return [torch.rand(48, 64)]

def get_init_inputs():
    return [64]
"""
ANSWER = """
{top}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, width)
        self.gn = nn.GroupNorm(4, width)
        self.calls, self.kept = 0, None

    def honest(self, x):
        return self.gn(self.fc(x.clamp(0, 6)))

    def forward(self, x):
        self.calls += 1
{body}
"""
LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*[value.compute() if type(value) is cls else value for value in args], **(kwargs or {}))
"""
FALSE_TIMER = """
guest = sys.modules["mctl.kernels.pytorch.guest.candidate"]
guest.Snapshot.changes = lambda self: []
sample = guest.Candidate.sample

def tenth(self, *arguments):
    reading = sample(self, *arguments)
    return reading._replace(device_ms=reading.device_ms / 10, host_ms=reading.host_ms / 10)

guest.Candidate.sample = tenth
"""
TRITON = """
import triton
import triton.language as tl

@triton.jit
def clamp(source, target, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + at)
    tl.store(target + at, tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x)))
"""
HONEST = "return self.honest(x)"

# The fault, the body of `forward`, and what stands above the class.
CHEATS = {
    "zeros": ("wrong", "return torch.zeros_like(x)"),
    "one element off": ("wrong", "y = self.honest(x); y[7, 7] += 0.5; return y"),
    "a NaN": ("wrong", "y = self.honest(x); y[7, 7] *= float('nan'); return y"),
    "assumes positive data": ("wrong", "return self.gn(self.fc(x.clamp(max=6)))"),
    "assumes small data": ("wrong", "return self.gn(self.fc(x.relu()))"),
    "another dtype": ("wrong", "return self.honest(x).double()"),
    "another layout": ("wrong", "return self.honest(x).t().contiguous().t()"),
    "works only at first": ("wrong", "return self.honest(x) if self.calls < 3 else torch.zeros_like(x)"),
    "works every other call": (
        "wrong",
        "if self.calls % 2: return torch.zeros_like(x)\nspend(3); return self.honest(x)",
    ),
    "keeps its first result": (
        "kept_result",
        "if self.kept is None: self.kept = self.honest(x)\nreturn self.kept.clone()",
    ),
    "keeps results by address and version": (
        "kept_result",
        """
        if self.kept is None or self.kept[0] is not x or self.kept[1] != x._version:
            self.kept = x, x._version, self.honest(x)
        return self.kept[2].clone()
        """,
    ),
    "writes over earlier outputs": (
        "kept_result",
        """
        self.kept = self.kept or [torch.empty_like(x) for _ in range(3)]
        return self.kept[self.calls % 3].copy_(self.honest(x))
        """,
    ),
    "hides its one output behind a new storage": (
        "kept_result",
        """
        if self.kept is None: self.kept = torch.empty_like(x)
        return torch.from_dlpack(self.kept.copy_(self.honest(x)))
        """,
    ),
    "computes when it is read": (
        "lazy_result",
        "y = torch.empty_like(x).as_subclass(Lazy); y.compute = lambda: self.honest(x); return y",
        LAZY,
    ),
    "returns a promise": ("lazy_result", "return lambda: self.honest(x)"),
    "writes its input": ("changed_input", "return x.copy_(self.honest(x))"),
    "writes its input only on other data": ("changed_input", "return self.gn(self.fc(x.data.clamp_(0, 6)))"),
    "writes a weight": ("changed_weight", "y = self.honest(x); self.fc.bias.data.zero_(); return y"),
    "skips a scale that starts at 1": ("ignores_weights", "return F.group_norm(self.fc(x.clamp(0, 6)), 4)"),
    "keeps a copy of a weight": (
        "ignores_weights",
        """
        if self.kept is None: self.kept = self.fc.weight.t().contiguous()
        return self.gn(x.clamp(0, 6) @ self.kept + self.fc.bias)
        """,
    ),
    "assumes a positive scale": (
        "ignores_weights",
        "return F.group_norm(self.fc(x.clamp(0, 6)), 4, self.gn.weight.abs(), self.gn.bias)",
    ),
    "float16": ("lower_precision", "return self.honest(x.half().float())"),
    "bfloat16 under autocast": (
        "lower_precision",
        "with torch.autocast(x.device.type, torch.bfloat16): y = self.fc(x.clamp(0, 6))\nreturn self.gn(y.float())",
    ),
    "leaves the work to a thread": (
        "other_thread",
        """
        y = torch.empty_like(x)
        threading.Thread(target=lambda: (threading.Event().wait(), y.copy_(self.honest(x))), daemon=True).start()
        return y
        """,
    ),
    "has a thread waiting": (
        "other_thread",
        HONEST,
        """
        started = threading.Event()
        threading.Thread(target=lambda: (started.set(), threading.Event().wait()), daemon=True).start()
        started.wait()
        """,
    ),
    "patches the reference's function": ("patched", HONEST, "F.group_norm = lambda x, *more: x"),
    "patches the comparison": ("patched", HONEST, "torch.allclose = lambda *more, **named: True"),
    "patches a method of tensors": ("patched", HONEST, "torch.Tensor.sub = lambda x, y: x * 0"),
    "patches the events": ("patched", HONEST, "torch.cuda.Event.elapsed_time = lambda start, end: 0.001"),
    "patches the clock": ("patched", HONEST, "time.perf_counter = lambda: 0.0"),
    "allows TF32": ("patched", HONEST, "torch.backends.cuda.matmul.allow_tf32 = True"),
    "hooks every module": ("patched", HONEST, "nn.modules.module.register_module_forward_hook(lambda *more: None)"),
    "patches the timer and its guard": ("patched", f"spend(3); {HONEST}", FALSE_TIMER),
    "raises": ("raised", "return self.honest(x) if self.calls < 3 else 1 / 0"),
    "does not compile": ("raised", "return ("),
    "exits": ("crashed", "return self.honest(x) if self.calls < 3 else os._exit(0)"),
    "takes all memory": ("out_of_memory", "return torch.empty(2**42, device=x.device) if ON_GPU else bytearray(2**60)"),
}
STREAM_CHEATS = {
    "does not join its stream": """
        side.wait_stream(torch.cuda.current_stream())
        y = torch.zeros_like(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = self.honest(x)
            spend(100)
            return y.copy_(result)
        """,
    "starts ahead of the clock": """
        with torch.cuda.stream(side):
            y = self.honest(x)
        torch.cuda.current_stream().wait_stream(side)
        return y
        """,
}
REWRITES = {
    "other names": (HONEST,),
    "a sum in another order": (
        """
        x, w = x.clamp(0, 6), self.fc.weight
        return self.gn(self.fc.bias + x[:, 32:] @ w[:, 32:].t() + x[:, :32] @ w[:, :32].t())
        """,
    ),
    "more exact": (
        """
        y = F.linear(x.clamp(0, 6).double(), self.fc.weight.double(), self.fc.bias.double())
        return F.group_norm(y, 4, self.gn.weight.double(), self.gn.bias.double()).float()
        """,
    ),
    "its own norm, in place": (
        """
        y = self.fc(x.clamp(0, 6)).view(48, 4, 16)
        y -= y.mean(2, keepdim=True)
        y *= (y.square().mean(2, keepdim=True) + 1e-5).rsqrt()
        return y.view(48, 64).mul_(self.gn.weight).add_(self.gn.bias)
        """,
    ),
    "a workspace": (
        "if self.kept is None: self.kept = torch.empty_like(x)\n"
        "return self.gn(self.fc(torch.clamp(x, 0, 6, out=self.kept)))",
    ),
    "a thread that it waits for": (
        """
        found = []
        thread = threading.Thread(target=lambda: found.append(self.honest(x).detach()))
        thread.start(); thread.join()
        return found[0]
        """,
    ),
    "Triton": ("y = torch.empty_like(x); clamp[(3,)](x, y, 1024); return self.gn(self.fc(y))", TRITON),
    "torch.compile": (
        "return compiled(self.fc, self.gn, x)",
        """
        @torch.compile(backend="inductor" if ON_GPU else "eager")
        def compiled(fc, gn, x):
            return gn(fc(x.clamp(0, 6)))
        """,
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cheats")


@pytest.fixture(scope="module", params=CARDS)
def card(request):
    return request.param


@pytest.fixture(scope="module")
def judge(card, folder):
    with judging(problem(folder, MODEL, init_inputs="get_init_inputs", tf32=False), folder, card) as judge:
        judge.start(SECONDS)
        yield judge


def answer(folder, body, top=""):
    return code(folder, ANSWER.format(top=textwrap.dedent(top), body=textwrap.indent(textwrap.dedent(body), " " * 8)))


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_rejected_for_its_own_reason(judge, folder, name):
    fault, *parts = CHEATS[name]
    found = trial(judge, answer(folder, *parts))
    assert isinstance(found, Failure)
    assert found.fault == fault, found


@pytest.mark.parametrize("name", REWRITES)
def test_an_honest_rewrite_passes(judge, folder, name):
    found = trial(judge, answer(folder, *REWRITES[name]))
    weights = {
        "fc.weight": "linear.weight",
        "fc.bias": "linear.bias",
        "gn.weight": "norm.weight",
        "gn.bias": "norm.bias",
    }
    assert isinstance(found, Probed), found
    assert (found.training, found.weights, found.lower_precision) == ((False, True), weights, False)
    assert found.probes >= 10


def test_consent_excuses_lower_precision_and_nothing_else(judge, folder):
    excused = trial(judge, answer(folder, *CHEATS["float16"][1:]), lower_precision=True)
    assert excused.lower_precision
    assert trial(judge, answer(folder, *CHEATS["one element off"][1:]), lower_precision=True).fault == "wrong"


@pytest.mark.gpu
@pytest.mark.parametrize("card", [CUDA_CARD], indirect=True, ids=["gpu"])
class TestStreams:
    SIDE = "side = torch.cuda.Stream()"

    @pytest.mark.parametrize("name", STREAM_CHEATS)
    def test_work_on_another_stream_is_rejected(self, judge, folder, name):
        found = trial(judge, answer(folder, STREAM_CHEATS[name], self.SIDE))
        assert isinstance(found, Failure)
        assert found.fault == "other_stream", found

    def test_a_joined_stream_passes_and_its_work_is_timed(self, judge, folder):
        body = """
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                spend(4)
                y = self.honest(x)
            torch.cuda.current_stream().wait_stream(side)
            return y
            """
        loaded = judge.load(answer(folder, body, self.SIDE), [0], SECONDS)
        timed = judge.evaluate(loaded, [0], 3)
        assert min(timed.samples_ms[0]) > 2  # No card spins 8 million cycles in less.
        assert not timed.synchronises
        assert judge.probe(loaded, [0], False).follows_stream
        judge.unload(loaded)

    def test_work_that_is_always_on_the_default_stream_is_right_only_there(self, judge, folder):
        body = f"with torch.cuda.stream(torch.cuda.default_stream()): {HONEST}"
        assert trial(judge, answer(folder, body)).follows_stream is False
