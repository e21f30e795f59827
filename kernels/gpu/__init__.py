"""Checking and timing kernels in a killable worker process."""

WORKER_MODULE = f"{__name__}.worker"
ENVIRONMENT = {"CUDA_LAUNCH_BLOCKING": "0"}  # A blocking launch would wait for the holding kernel.
