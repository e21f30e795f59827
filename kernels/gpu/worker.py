"""The GPU worker's process. A request is a call of one of the harness's methods."""

from collections.abc import Callable
from importlib import import_module

from ...records.base import build_validators
from ...records.errors import InfrastructureError, MctlError
from ...system.worker import attach_to_parent, serve
from .driver import Driver, DriverError
from .harness import Harness

_FOR_HOST_DATA = ("numpy", "ml_dtypes", f"{__package__}.hostdata")


def main(driver: Driver) -> None:
    harness = Harness(driver)
    for module in _FOR_HOST_DATA:
        if not attach_to_parent().poll():  # A worker that was started ahead has time to spare.
            import_module(module)
    build_validators(attach_to_parent().poll)

    def handle(call: Callable[[Harness], object]) -> object:
        try:
            return call(harness)
        except MctlError as error:
            return error
        except DriverError as error:  # Outside any kernel of the user's.
            if error.name == "CUDA_ERROR_OUT_OF_MEMORY":
                fix = "free it (see nvidia-smi), or use smaller shapes"
                return InfrastructureError("the GPU is out of memory", fix)
            return InfrastructureError(f"the GPU cannot be used ({error.name})", "check it with nvidia-smi")

    serve(handle)


if __name__ == "__main__":
    main(Driver())
