"""The script that the project's Python runs, to compile a tile language. That Python need not have mctl installed.

It imports mctl from the folder that holds this script. So every module that it reaches must work with the standard
library of Python 3.10 and the language itself.
"""

# pyright: reportMissingImports=false

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [each for each in sys.path if Path(each).resolve() != here]
    spec = importlib.util.spec_from_file_location("mctl", here.parents[2] / "__init__.py")
    assert spec and spec.loader
    sys.modules["mctl"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mctl"])

    from mctl.kernels.languages.tiles.worker import compile_in_fork
    from mctl.system.worker import serve

    serve(lambda asked: compile_in_fork(*asked))
