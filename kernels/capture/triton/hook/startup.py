"""The program's `sitecustomize`. It waits for Triton to be imported, and runs the `sitecustomize` that it hides."""

import os
import sys

# ruff: noqa: PTH100, PTH118, PTH120 - Every Python of the program starts here, and pathlib is slow to import.
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_mctl_hook"


def _install() -> None:
    import importlib
    import types

    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [os.path.join(_FOLDER, _PACKAGE)]
    importlib.import_module(_PACKAGE + ".wrappers").install(os.path.dirname(_FOLDER))


class _Finder:
    """Finds Triton as the other finders do, and installs the hook once Triton has been imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "triton":
            return None
        later = [each for each in sys.meta_path if not isinstance(each, _Finder) and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, None) for each in later)), None)
        loader = spec.loader if spec else None
        if loader is None or not hasattr(loader, "exec_module"):
            return spec
        execute = loader.exec_module

        def exec_module(module: "type(sys)") -> None:  # pyright: ignore[reportInvalidTypeForm]
            execute(module)
            if module.__name__ == name and _PACKAGE not in sys.modules:
                try:  # noqa: SIM105
                    _install()
                except Exception:  # A Triton that the hook does not know runs unwatched.
                    pass

        loader.exec_module = exec_module
        return spec


def _run_hidden() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    sys.meta_path.insert(0, _Finder())  # pyright: ignore[reportArgumentType]
    _run_hidden()
