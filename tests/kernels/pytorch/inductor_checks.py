"""The half of `test_inductor.py` that runs in a Python with PyTorch: `inductor_checks.py STEP DEVICE JOBS.json`.

With the device `cpu`, Inductor generates its CUDA code for fake tensors on a mocked H100 and launches nothing. The
rewrites then run in Triton's interpreter.
"""

import contextlib
import copy
import json
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

STEP, DEVICE, JOBS = sys.argv[1:]
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
os.environ["TRITON_INTERPRET"] = str(int((STEP, DEVICE) == ("compare", "cpu")))

import torch  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402


def nothing(*_, **__):
    return None


def once(move):
    """A tensor that is given twice stays one."""
    moved = {}
    return lambda tensor: moved.setdefault(id(tensor), move(tensor))


def mock_a_card():
    from torch._subclasses import fake_tensor

    card = SimpleNamespace(name="H100", gcnArchName="H100", major=9, minor=0, multi_processor_count=132, warp_size=32)
    card.regs_per_multiprocessor, card.max_threads_per_multi_processor, card.total_memory = 65536, 2048, 80 << 30
    card.shared_memory_per_block_optin = 227 << 10
    answers = {"is_available": True, "device_count": 1, "get_device_properties": card, "get_device_capability": (9, 0)}
    answers |= dict.fromkeys(["current_device", "_exchange_device", "_maybe_exchange_device"], 0)
    answers["get_rng_state"] = torch.zeros(1)
    answers |= dict.fromkeys(["_lazy_init", "set_device", "set_rng_state", "is_current_stream_capturing"])
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.accelerator.is_available = torch.accelerator.current_accelerator = nothing
    torch._C._cuda_getCurrentRawStream = fake_tensor.init_gpu_context = nothing
    torch._C._ensureCUDADeviceGuardSet()
    guards = torch._C._dynamo.guards
    guards._empty_strided_cuda = lambda *layout: torch.empty_strided(*layout[:2], dtype=layout[2], device="cuda")
    guards._reinterpret_tensor = lambda tensor, *layout: tensor.as_strided(*layout)
    guards.copy_if_misaligned = lambda tensor: tensor

    import torch.utils._triton as triton_support

    triton_support.triton_hash_with_backend = lambda: "mocked"
    from torch._inductor import config, lowering, select_algorithm  # noqa: F401
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    def take_the_first(self, *_, **__):
        self.launchers = [SimpleNamespace(config=self.configs[0])]

    def rank(self, name, nodes, layout, makers, key, choices, *_, **__):
        return {choice: 1.0 + place for place, choice in enumerate(choices)}

    triton_heuristics.CachingAutotuner.precompile = take_the_first
    triton_heuristics.CachingAutotuner.run = triton_helpers.set_driver_to_gpu = nothing
    select_algorithm.extern_kernels.mm = select_algorithm.extern_kernels.addmm = nothing
    select_algorithm.AlgorithmSelectorCache.do_autotuning = rank
    select_algorithm.AlgorithmSelectorCache.make_precompile_fn = lambda *_, **__: dict
    config.use_joint_graph_passes = config.pattern_matcher = config.benchmark_epilogue_fusion = False
    config.force_disable_caches = True
    return fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def made(scope, name):
    return scope[name]() if isinstance(scope[name], type) else scope[name]


def generate(jobs):
    sys.path.append(str(Path(__file__).parents[3] / "kernels"))
    from pytorch.guest import inductor

    mode = mock_a_card() if DEVICE == "cpu" else contextlib.nullcontext()
    from torch._inductor import config, utils

    if utils.is_big_gpu():
        config.max_autotune_gemm_backends = "TRITON"

    def on_the_card(tensor):
        if not isinstance(tensor, torch.Tensor):
            return tensor
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cuda")

    for job in jobs:
        scope = runpy.run_path(job["path"])
        original, arguments = made(scope, job["name"]), scope["inputs"]()
        with mode:
            for part in original.modules() if isinstance(original, torch.nn.Module) else ():
                for name, weight in [*part.named_parameters(recurse=False)]:
                    setattr(part, name, torch.nn.Parameter(on_the_card(weight), requires_grad=False))
                for name, buffer in [*part.named_buffers(recurse=False)]:
                    setattr(part, name, on_the_card(buffer))
            yield getattr(inductor, job["function"])(
                original, tree_map_only(torch.Tensor, once(on_the_card), arguments)
            )


def compare(jobs):
    """Yield how often each rewrite launched its kernels, in one call that they fit and one that they do not."""
    for job in jobs:
        torch.manual_seed(0)
        scope, rewritten = runpy.run_path(job["path"]), {"__name__": "rewrite"}
        exec(compile(Path(job["rewrite"]).read_text(), job["rewrite"], "exec"), rewritten)
        launches, launch = [], rewritten["launch_kernels"]
        rewritten["launch_kernels"] = lambda to=launches, launch=launch, **inputs: to.append(1) or launch(**inputs)
        original, rewrite = made(scope, job["name"]), made(rewritten, job["rewrite_name"])
        if isinstance(original, torch.nn.Module):
            rewrite.to(DEVICE).load_state_dict(original.to(DEVICE).state_dict())
        first, *others = tree_map_only(torch.Tensor, once(lambda each: each.to(DEVICE)), scope["inputs"]())
        for arguments in ([first, *others], [first[1:], *others]):
            got, expected = rewrite(*copy.deepcopy(arguments)), original(*arguments)
            assert type(got) is type(expected), job
            torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, msg=lambda text, job=job: f"{job}: {text}")
        yield len(launches)


with torch.no_grad():
    results = list({"generate": generate, "compare": compare}[STEP](json.loads(Path(JOBS).read_text())))
Path(JOBS).write_text(json.dumps(results))
