"""What test_drop_in.py runs in a Python with torch, beside the drop-ins that it wrote."""

import copy
import gc
import importlib
import inspect
import pickle
import random
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

load = importlib.import_module


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(target):
    return torch.compile(target, backend="aot_eager", fullgraph=True)


def original(model, *args):
    return type(model).__base__.forward(model, *args)


def runs():
    return sys.modules["rewritten.winner"].RUNS


def assert_fast(model, call=None):
    x, before = torch.rand(3, 4), len(runs())
    assert_close((model if call is None else call)(x, 0.5), original(model, x, 0.5))
    assert len(runs()) == before + 1


@pytest.fixture
def model():
    made = load("rewritten").Model(4)
    assert load("rewritten").fallback_reason(made, torch.rand(3, 4), 0.5) is None
    return made


def test_a_winner_leaves_the_programs_generators_and_settings_alone():
    module = load("rewritten")
    before = random.getstate()
    model = module.Model(4)
    drawn = torch.rand(3, 4)
    model(drawn, 0.5)
    after = torch.rand(2)
    torch.manual_seed(0)
    assert_close(module.original_module.Model(4).state_dict(), model.state_dict())
    assert torch.equal(torch.rand(3, 4), drawn) and torch.equal(torch.rand(2), after)
    assert random.getstate() == before and not torch.backends.cuda.matmul.allow_tf32
    assert runs()


def test_it_has_the_originals_names_and_signatures():
    module = load("rewritten")
    assert module.ModelNew is module.Model and module.POWER == 2
    theirs = module.original_module.Model
    assert inspect.signature(module.Model) == inspect.signature(theirs)
    assert inspect.signature(module.Model.forward) == inspect.signature(theirs.forward)


@pytest.mark.parametrize("name", ["rewritten", "own_layout", "table", "instance"])
def test_the_generated_test_passes(name):
    generated = load(f"generated_{name}")
    generated.test_the_fast_path_agrees_with_the_original()
    generated.test_a_misaligned_tensor_runs_the_original()
    generated.test_gradients_come_from_the_original()
    generated.test_torch_compile_takes_the_fast_path_in_one_graph("aot_eager")


@pytest.mark.filterwarnings("ignore:Model runs its original")
@pytest.mark.parametrize(("name", "words"), [("wrong", "not close"), ("unbuilt", "no_such_compiler")])
def test_the_generated_test_can_fail(name, words):
    with pytest.raises(AssertionError, match=words):
        load(f"generated_{name}").test_the_fast_path_agrees_with_the_original()


@pytest.mark.parametrize("wrap", [lambda model: model, compiled])
def test_the_fast_path_sees_every_change_of_weights(model, wrap):
    call, other = wrap(model), type(model)
    changes = [
        lambda: model.load_state_dict(other(4).state_dict()),
        lambda: model.load_state_dict(other(4).state_dict(), assign=True),
        lambda: model.linear.weight.mul_(2),
        lambda: model.linear.bias.data.add_(1),
        lambda: model.half().float(),
        lambda: setattr(model.linear.weight, "data", torch.rand(4, 4)),
    ]
    for change in changes:
        assert_fast(model, call)
        change()
    assert_fast(model, call)
    assert runs()[-1] == model.linear.weight.data_ptr()


def test_copies_have_their_own_weights(model):
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.linear.weight.mul_(3)
        assert_fast(twin)
        assert_fast(model)
    net = pickle.loads(pickle.dumps(load("instance").net))
    assert load("instance").fallback_reason(net, torch.rand(3, 4)) is None


def test_other_forms_of_the_checked_call_are_fast(model):
    assert_fast(model, lambda x, gain: model(gain=gain, x=x))
    assert_fast(type(model)(scale=2.0, size=4))
    with torch.inference_mode():
        assert_fast(model)
        assert_fast(type(model)(4))
    with torch.enable_grad(), torch.device("cpu"):
        assert_fast(model.requires_grad_(False))


def test_no_old_weights_are_kept(model):
    bindings, other = load("rewritten")._bindings, type(model)(4)
    gc.collect()
    count = len(bindings)
    assert_fast(other)
    assert len(bindings) == count + 1
    other.half()
    assert len(bindings) == count
    assert_fast(other.float())
    del other
    assert len(bindings) == count


class Subclass(torch.Tensor):
    pass


@contextmanager
def no_tf32():
    torch.backends.cudnn.allow_tf32 = False
    yield
    torch.backends.cudnn.allow_tf32 = True


def hooked():
    return torch.nn.modules.module.register_module_forward_hook(lambda _, __, y: y + 1)


@pytest.mark.parametrize(
    ("x", "gain"),
    [
        (torch.rand(5, 4), 0.5),
        (torch.rand(4, 3).t(), 0.5),
        (torch.rand(13)[1:].view(3, 4), 0.5),
        (torch.rand(3, 4).as_subclass(Subclass), 0.5),
        (torch.rand(3, 4), 0.25),
        (torch.rand(3, 4), torch.tensor(0.5)),
    ],
)
def test_other_arguments_run_the_original(model, x, gain):
    before = len(runs())
    assert torch.equal(model(x, gain), original(model, x, gain))
    assert len(runs()) == before and load("rewritten").fallback_reason(model, x, gain)


CHANGES = {
    "init": lambda m: type(m)(4, 3.0),
    "attribute": lambda m: setattr(m, "scale", 3.0),
    "inner attribute": lambda m: setattr(m.act, "max_val", 0.1),
    "optional": lambda m: setattr(m, "extra", 3.0),
    "constant": lambda m: m.mask.__setitem__(0, 0),
    "submodule": lambda m: setattr(m, "act", torch.nn.ReLU()),
    "method": lambda m: setattr(m.act, "forward", torch.sin),
    "no bias": lambda m: setattr(m.linear, "bias", None),
    "strides": lambda m: setattr(m.linear.weight, "data", torch.rand(4, 4).t()),
    "eval": lambda m: m.eval(),
    "inner eval": lambda m: m.act.eval() and None,
    "hook": lambda m: m.act.register_forward_hook(lambda _, __, y: y + 1) and None,
}


@pytest.mark.parametrize("name", CHANGES)
def test_another_module_runs_the_original(model, name):
    model = CHANGES[name](model) or model
    x, before = torch.rand(3, 4), len(runs())
    assert torch.equal(model(x, 0.5), original(model, x, 0.5))
    assert len(runs()) == before


@pytest.mark.parametrize("name", ["attribute", "inner attribute", "constant", "optional", "inner eval"])
def test_a_change_after_compiling_runs_the_original(model, name):
    call, x = compiled(model), torch.rand(3, 4)
    assert_fast(model, call)
    CHANGES[name](model)
    before = len(runs())
    assert_close(call(x, 0.5), original(model, x, 0.5))
    assert len(runs()) == before


@pytest.mark.parametrize("wrap", [lambda model: model, compiled])
@pytest.mark.parametrize("name", ["POWER", "OFFSET", "sizes"])
def test_a_changed_global_runs_the_original(model, monkeypatch, wrap, name):
    call, x, file = wrap(model), torch.rand(3, 4), load("rewritten").original_module
    assert_fast(model, call)
    owner = file.SETTINGS if name == "sizes" else file
    monkeypatch.setattr(owner, name, {"POWER": 3, "OFFSET": torch.ones(()), "sizes": [2]}[name])
    assert_close(call(x, 0.5), original(model, x, 0.5))


@pytest.mark.parametrize("wrap", [lambda model: model, compiled])
def test_a_function_that_closes_over_another_value_runs_the_original(wrap):
    closure, x = load("closure"), torch.rand(3, 4)
    model = closure.Model()
    call = wrap(model)
    assert closure.fallback_reason(model, x, 0.5) is None
    with load("generated_closure").winner_runs(closure._CASES[0], int(call is model)):
        assert_close(call(x, 0.5), 2 * x)
        model.scale = closure.times(4)
        assert_close(call(x, 0.5), 8 * x)


@pytest.mark.parametrize("context", [torch.enable_grad, lambda: torch.autocast("cpu"), no_tf32, hooked])
def test_another_context_runs_the_original(model, context):
    before = len(runs())
    with context():
        model(torch.rand(3, 4), 0.5)
    assert len(runs()) == before


def test_transforms_and_tracers_see_the_original(model):
    x, before = torch.rand(2, 3, 4), len(runs())
    assert_close(torch.vmap(lambda row: model(row, 0.5))(x), original(model, x, 0.5))
    graph = load("torch.fx.experimental.proxy_tensor").make_fx(lambda row: model(row, 0.5))(x[0])
    assert_close(graph(x[1]), original(model, x[1], 0.5))
    assert len(runs()) == before


@pytest.mark.filterwarnings("ignore:Model runs its original")
@pytest.mark.parametrize("name", ["unbuilt", "other_card"])
def test_without_its_card_or_its_build_it_is_the_original(name):
    model, x = load(name).Model(4), torch.rand(3, 4)
    assert_close(compiled(model)(x, 0.5), original(model, x, 0.5))
    assert torch.equal(model(x, 0.5), original(model, x, 0.5))
    assert load(name).fallback_reason(model, x, 0.5)


def test_a_table_picks_by_shape_and_leaves_overlaps_and_own_keywords_to_the_original():
    table, memory = load("table"), torch.rand(12)
    table.BLOCKS.clear()
    for n in (4, 8, 12, 16):
        table.accumulate(*table.inputs(n))
    table.accumulate(*table.inputs(4), block=7)
    table.accumulate(memory[:8], memory[:8])
    assert table.BLOCKS == [2, 3, 2, 1, 7, 1]


def test_a_winner_that_fails_after_writing_leaves_no_trace():
    total = torch.zeros(4)
    with pytest.warns(RuntimeWarning, match="no such kernel"):
        load("late_failure").accumulate(total, torch.ones(4))
    assert total.tolist() == [1, 1, 1, 1]


def test_a_compile_mode_is_passed_on(monkeypatch):
    seen, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, mode, **k: seen.append(mode) or real(f, backend="aot_eager", **k))
    load("generated_compiled").test_the_fast_path_agrees_with_the_original()
    model, x = load("compiled").Model(4), torch.rand(3, 4)
    assert_close(real(model, backend="aot_eager", fullgraph=True)(x, 0.5), original(model, x, 0.5))
    assert seen == ["max-autotune-no-cudagraphs"]


def test_the_ops_pass_opcheck(model):
    weights = [tensor.detach() for tensor in (model.mask, *model.parameters())]
    torch.library.opcheck(load("rewritten")._CASES[0].op, (torch.rand(3, 4), *weights, True))
    torch.library.opcheck(load("table")._CASES[0].op, (torch.rand(4), torch.rand(4), None))


def test_it_can_be_loaded_from_its_text_twice():
    for _ in range(2):
        names = {}
        exec(Path("own_layout.py").read_text(), names)
        model, inputs = names["ModelNew"](*names["get_init_inputs"]()), names["get_inputs"]()
        assert names["fallback_reason"](model, *inputs) is None
        assert_close(model(*inputs), original(model, *inputs))
