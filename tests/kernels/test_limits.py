import pytest

from mctl.kernels.limits import misfit, nominal_limits
from mctl.records.build import Binary, Resources
from mctl.records.device import Launch


@pytest.mark.parametrize(
    ("arch", "launch", "kernel", "why"),
    [
        ("sm_90", {"shared_bytes": 200_000, "block": (1024, 1, 1)}, {"registers": 64}, None),
        ("sm_86", {"shared_bytes": 200_000}, {}, "shared memory"),
        ("sm_90", {"shared_bytes": 200_000}, {"shared_bytes": 40_000}, "240000 bytes"),
        ("sm_90", {"block": (64, 32, 1)}, {}, "2048 threads"),
        ("sm_90", {"grid": (1, 70_000, 1)}, {}, "grid.y"),
        ("sm_90", {"grid": (0, 1, 1)}, {}, "grid.x is 0"),
        ("sm_90", {"block": (1024, 1, 1)}, {"registers": 65}, "register file"),
        ("sm_90", {"cooperative": True, "grid": (132 * 32, 1, 1)}, {}, None),
        ("sm_90", {"cooperative": True, "grid": (132, 33, 1)}, {}, "hold 4224"),
        ("sm_86", {"cooperative": True, "grid": (133, 1, 1), "block": (1024, 1, 1)}, {}, "hold 132 "),
        ("sm_90", {"cooperative": True, "grid": (999, 1, 1), "block": (256, 1, 1)}, {"registers": 33}, "hold 792"),
        ("sm_90", {"cooperative": True, "grid": (264, 1, 1), "shared_bytes": 113 * 1024}, {}, None),
        ("sm_90", {"cooperative": True, "grid": (264, 1, 1), "shared_bytes": 113 * 1024}, {"shared_bytes": 4}, "hold"),
    ],
)
def test_what_fits(arch, launch, kernel, why):
    sizes = Launch(**{"grid": (1, 1, 1), "block": (32, 1, 1), "shared_bytes": 0, "scalars": ()} | launch)
    resources = Resources(**{"registers": 32, "spill_bytes": 0, "stack_bytes": 0, "shared_bytes": 0} | kernel)
    binary = Binary(entry="k", symbols={}, signature=(), resources=resources, max_threads=None, digest="")
    found = misfit(sizes, nominal_limits(arch), binary)
    assert found is None if why is None else why in found
