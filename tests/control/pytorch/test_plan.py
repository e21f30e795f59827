import pytest

from mctl.agent.tools.workspace import Workspace
from mctl.control.diagnosis.pytorch import _limit
from mctl.kernels.pytorch.floor import floor_of, output_ms
from mctl.kernels.pytorch.messages import Call, Facts, TensorType
from mctl.records.diagnosis import Ceilings
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.pytorch import Floor, KernelShare, PyTorchReport

MODEL = "open(__file__ + '.ran', 'w')\nclass Model: ...\ndef get_inputs(): ...\n"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path / "model.py"


def test_with_no_gpu_it_is_blocked_and_nothing_of_the_file_runs(project, model, no_gpu):
    task_id, lock = project.create(TaskRequest(target="model.py"), "a test")
    plan = project.task(task_id).plan
    assert (plan.kind, plan.question.classes, plan.budget.minutes) == ("pytorch", ("execute", "benchmark"), 3)
    project.run(task_id, lock, approved=plan.question.classes)
    handoff = project.handoff(task_id)
    assert (handoff.state, handoff.pytorch) == ("blocked", None)
    assert not any("spill_bytes" in step for step in handoff.next_steps)
    assert not model.with_suffix(".py.ran").exists()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"objective": "registers"}, "--objective is for a kernel"),
        ({"compare": {}}, "no parameters to compare"),
        ({"rewrites": 2, "languages": ("cuda",)}, "is a Python file"),
    ],
)
def test_what_is_for_a_kernel_is_refused(project, model, given, said):
    with pytest.raises(InputError, match=said):
        project.plan(TaskRequest(target="model.py", **given))


@pytest.mark.parametrize(
    ("dtype", "tf32", "flops", "floor"),
    [
        ("float32", False, 0, (2.0, "memory")),
        ("float32", False, 10**9, (100.0, "arithmetic")),
        ("float32", True, 10**9, (20.0, "arithmetic")),
        ("bfloat16", False, 10**9, (10.0, "arithmetic")),
    ],
)
def test_the_floor_follows_the_types_and_the_precision_settings(dtype, tf32, flops, floor):
    tensor = TensorType(dtype, (10**6,), (1,))
    call = Call((tensor,), (tensor,), "0", (), 2 * 10**6, flops, "float64")
    facts = Facts("", "", "cuda", "", tf32, False, None, {}, (), (call,), 1)
    ceilings = Ceilings(copy_gb_s=1, fp32_gflop_s=10, tensor_gflop_s=100)
    found = floor_of(facts, 0, ceilings)
    assert (found.time_ms, found.bound_by) == floor
    assert floor_of(facts, 0, Ceilings()) is None
    assert output_ms(call, ceilings, l2_bytes=10**7) == 0 < output_ms(call, ceilings, l2_bytes=0)


@pytest.mark.parametrize(
    ("time_ms", "kernels", "category", "advice"),
    [
        (1.05, [1.0], "memory-bound plateau", "Only algebra"),
        (5.0, [1.0, 1.0], "launch overhead", "Launch fewer"),
        (4.0, [2.0, 2.0], "undetermined", "Fuse"),
        (4.0, [3.9, 0.1], "undetermined", "Replace the longest"),
    ],
)
def test_the_advice_follows_the_kernels_and_the_floor(time_ms, kernels, category, advice):
    shares = tuple(KernelShare(name="k", launches=1, time_ms=each) for each in kernels)
    report = PyTorchReport(settings="", modes=(), floor=Floor(time_ms=1.0, bound_by="memory"), kernels=shares)
    found = _limit(time_ms, report, is_one_shape=True)
    assert (found[0], found[1][: len(advice)]) == (category, advice)


def test_the_chat_knows_a_pytorch_file_for_a_target_unless_a_target_file_names_it(model, tmp_path):
    (tmp_path / "train.py").write_text("import model")
    assert [each.name for each in Workspace(tmp_path).targets()] == ["model.py"]
    (tmp_path / "m.toml").write_text('pytorch = { source = "model.py" }')
    assert [(each.name, each.source) for each in Workspace(tmp_path).targets()] == [("m.toml", model)]
