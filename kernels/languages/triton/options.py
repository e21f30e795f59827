"""The options that a Triton launch may pass besides the kernel's parameters."""

import os
from collections.abc import Mapping

_FUSES = os.environ.get("TRITON_DEFAULT_FP_FUSION", "1").lower() in ("1", "true", "on", "y", "yes")
OPTIONS: Mapping[str, int | str] = {"num_warps": 4, "num_stages": 3, "maxnreg": "None", "enable_fp_fusion": _FUSES}
"""Those that can be tuned, each with Triton's default."""
UNLAUNCHABLE: Mapping[str, tuple[int, str]] = {
    "num_ctas": (1, "a Triton kernel with num_ctas above 1"),
    "launch_cooperative_grid": (False, "a cooperative grid"),
    "launch_pdl": (False, "a programmatic dependent launch (PDL)"),
}
"""Each of Triton's options with the one value that is supported, and what another would mean."""
