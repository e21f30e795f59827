"""Which Python compiles a tile language, and which release it has. Files are read, and no interpreter is run.

An interpreter may have come with a clone, so it runs only once the user has approved a question that names it.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from importlib import metadata, util
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from ....records.errors import InfrastructureError
from ....system.cuda_tools import pip_install

_ENVIRONMENT_FOLDERS = (".venv", "venv", "env")


class Package(NamedTuple):
    """A package is a language as one Python has it installed."""

    folder: Path
    release: str
    """Empty if no installer recorded it."""

    @property
    def version(self) -> tuple[int, ...]:
        return version_of(self.release)


def version_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:3]))


def chosen_python(name: str, folder: Path, stated: str | None = None) -> str:
    """For a target in that folder, which may state one. Empty for mctl's own.

    With no setting, it is that of the first of the user's environments that has the package, even if its Python
    is gone: another release must not stand in for the program's own. `require_package` then says so.
    """
    from ...user_config import (  # A compile worker imports this module, and never needs pydantic.
        configured_python,
        python_at,
    )

    if python := python_at(stated, folder) if stated else configured_python(folder):
        return unless_own(python)
    return next((unless_own(each) for each in _environments(folder) if find_package(name, unless_own(each))), "")


def _environments(folder: Path) -> Iterator[Path]:
    """Conda comes last, since many shells activate its base environment whatever the project."""
    above = (each for each in (folder, *folder.parents) if each not in (Path.home(), *Path.home().parents))
    beside = [each / name for each in above for name in _ENVIRONMENT_FOLDERS if _is_environment(each / name)]
    for prefix in filter(None, (os.environ.get("VIRTUAL_ENV"), *beside, os.environ.get("CONDA_PREFIX"))):
        if os.path.lexists(python := Path(prefix, "bin", "python").absolute()) or Path(prefix, "pyvenv.cfg").is_file():
            yield python


def _is_environment(prefix: Path) -> bool:
    """Another user's, in a shared folder such as /tmp, is none of the project's."""
    try:
        return prefix.stat().st_uid == prefix.parent.stat().st_uid
    except OSError:
        return False


def unless_own(python: Path) -> str:
    """Empty for mctl's own interpreter. Those of two virtual environments may be links to the same file."""
    own = Path(sys.executable)
    is_own = python.parent.resolve() == own.parent.resolve() and python.exists() and python.samefile(own)
    return "" if is_own else str(python)


def find_package(name: str, python: str) -> Package | None:
    spec = PathFinder.find_spec(name, list(map(str, _import_path(Path(python))))) if python else util.find_spec(name)
    if not (spec and spec.origin):
        return None
    folder = Path(spec.origin).parent
    # PyTorch's nightly builds bring Triton under another name.
    beside = (metadata.distributions(name=each, path=[str(folder.parent)]) for each in (name, f"pytorch-{name}"))
    return Package(folder, next((each.version for found in beside for each in found), ""))


def _import_path(python: Path) -> Iterator[Path]:
    """As `site` makes it in a virtual environment, in conda, and on Debian and Fedora."""
    yield from filter(Path.is_absolute, map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    real, prefix = Path(os.path.realpath(python)), python.parents[1]
    lib = real.name if re.fullmatch(r"python3\.\d+t?", real.name) else "python3.*"
    if (settings := prefix / "pyvenv.cfg").is_file():
        yield from _with_path_files(prefix.glob(f"lib*/{lib}/site-packages"))
        if not re.search(r"(?im)^include-system-site-packages\s*=\s*true", settings.read_text(errors="replace")):
            return
    yield from _with_path_files(Path.home().glob(f".local/lib/{lib}/site-packages"))
    for pattern in (f"local/lib*/{lib}/*-packages", f"lib*/{lib}/*-packages", "lib/python3/dist-packages"):
        yield from _with_path_files(real.parents[1].glob(pattern))


def _with_path_files(folders: Iterator[Path]) -> Iterator[Path]:
    for folder in sorted(folders):
        lines = (line for each in sorted(folder.glob("*.pth")) for line in each.read_text(errors="replace").split("\n"))
        yield from (folder, *(Path(line.rstrip()) for line in lines if line.startswith("/")))


def _broken(prefix: Path, python: Path) -> InfrastructureError:
    real = Path(os.path.realpath(python))
    cause = "cannot be run" if real.exists() else "is gone"
    cause = f"links to {real}, which {cause}" if python.is_symlink() else cause
    own = next((each.parent.name for each in sorted(prefix.glob("lib/python3.*/site-packages"))), "python3")
    links, folder = (shlex.quote(str(each)) for each in (prefix / "bin" / "python", prefix))
    fix = f"with {own} installed, run `rm -f {links}* && {own} -m venv {folder}`, which keeps its packages"
    problem = f"the environment {prefix} is broken: {python} {cause}"
    return InfrastructureError(problem, f"{fix}. Or set MCTL_PYTHON to the Python of your program")


def require_package(name: str, label: str, oldest: str, python: str, also: str = "") -> Package:
    """Raises InfrastructureError, whose fix is one command. `also` holds more requirements for that command."""
    if python and not (Path(python).is_file() and os.access(python, os.X_OK)):
        if (prefix := Path(python).parent.parent).joinpath("pyvenv.cfg").is_file():
            raise _broken(prefix, Path(python))
        fix = "correct `python` in the target file, MCTL_PYTHON, or `python` under [compiler] in your settings"
        raise InfrastructureError(f"{python} is no Python that can be run", fix)
    where = python or sys.executable
    pip = pip_install(where, bool(find_package("pip", python)))
    install = f"{pip} '{name}>={oldest}' {also}".strip()
    if (found := find_package(name, python)) is None:
        fix = f"run `{install}`, or set MCTL_PYTHON to the Python of your program"
        raise InfrastructureError(f"{label} is not installed for {where}", fix)
    if found.version < version_of(oldest):
        problem = f"{where} has {label} {found.release or 'of an unknown version'}, and mctl needs {oldest} or later"
        if find_package("torch", python) and name == "triton":  # Each torch pins its own.
            install = f"{pip} --upgrade torch"
        raise InfrastructureError(problem, f"run `{install}`")
    return found
