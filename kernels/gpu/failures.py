"""A launch that ends in an error: whose fault it is, and what mends a baseline that fails so."""

from collections.abc import Callable

from ...records.device import Cause, Measurement
from ...records.errors import InfrastructureError
from .driver import DriverError

_MACHINE = ("ECC_UNCORRECTABLE", "NO_BINARY_FOR_GPU", "DEVICE_UNAVAILABLE", "NVLINK_UNCORRECTABLE", "NO_DEVICE")
_REFUSED: dict[str, tuple[Cause | None, str]] = {
    "INVALID_VALUE": ("driver_refusal", "check the `shared_bytes` and the `cluster` of [launch], and each tensor map"),
    "LAUNCH_OUT_OF_RESOURCES": (None, "its registers do not fit its threads: correct `block` under [launch]"),
    "NOT_FOUND": (
        "driver_refusal",
        'its code may not be linked: set compiler = "nvcc", and list other files in `link`',
    ),
    "INVALID_CLUSTER_SIZE": ("driver_refusal", "make `cluster` under [launch] what the kernel asks for"),
    "OUT_OF_MEMORY": ("driver_refusal", "use smaller `shapes`, or free the GPU's memory"),
    "COOPERATIVE_LAUNCH_TOO_LARGE": (None, "its blocks cannot all be resident: make `grid` a multiple of `sm_count`"),
}
_CRASHES: dict[str, tuple[Cause | None, str]] = {
    "ILLEGAL_ADDRESS": (
        "stray_access",
        "it is likely to reach past its memory: check each buffer's `shape`, the `init` range of integers that "
        "serve as indices, and `shared_bytes` under [launch]",
    ),
    "MISALIGNED_ADDRESS": (
        "stray_access",
        "it is likely to load vectors: give `shapes` sizes that are multiples of their width, and check each `start`",
    ),
    "LAUNCH_FAILED": (
        None,
        "the kernel trapped. If it waits for its whole grid, write cooperative = true under [launch]. If it has "
        'code for one architecture alone, name that in `flags`, as in "-arch=sm_90a"',
    ),
    "ILLEGAL_INSTRUCTION": (
        None,
        "it is likely to need another launch: check `cluster` and `block` under [launch], and each tensor map's `box`",
    ),
    "ASSERT": ("assertion", "give `shapes`, [launch], [baseline] and each buffer's `init` values that it accepts"),
}
_HANGS = (
    "if it is only slow, raise `launch_seconds` under [budget]. If it waits for a flag or a counter, give that buffer "
    'init = "zeros". If its blocks wait for each other, write cooperative = true under [launch]'
)


def attempt(work: Callable[[], Measurement], launch_seconds: float) -> Measurement:
    """After any result other than `ok` or `wrong`, the process is not to be used again."""
    try:
        return work()
    except TimeoutError:
        return Measurement(status="timeout", detail=f"a launch ran past its limit of {launch_seconds:g} s", fix=_HANGS)
    except DriverError as error:
        name = error.name.removeprefix("CUDA_ERROR_")
        if name in _MACHINE:
            raise InfrastructureError(f"the GPU failed ({error.name})", "check it with nvidia-smi") from None
        if name == "LAUNCH_TIMEOUT":
            detail = f"the display's watchdog ended a launch ({error.name})"
            return Measurement(status="timeout", detail=detail, fix="use smaller `shapes`, or a card with no display")
        cause, fix = (_REFUSED | _CRASHES).get(name, (None, None))
        status = "launch_failed" if name in _REFUSED else "crashed"
        return Measurement(status=status, detail=error.name, cause=cause, fix=fix)
