"""The `mctl` command on the emulated driver. Run it as a script, for what must happen in a process of its own."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from mctl.cli import main, wiring
from mctl.kernels.gpu import client
from support.backends import EmulatedBackend

if __name__ == "__main__":
    os.environ.setdefault("PYTEST_XDIST_WORKER", "command")  # It names the card, and so its lock.
    wiring.LocalBackend = EmulatedBackend
    client.find_sanitizer = client.find_ncu = lambda: None  # Neither is used, and a search in vain starts a process.
    main()
