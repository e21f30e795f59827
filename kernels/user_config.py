"""The user's settings file and the project's, and the part of them that describes this machine's compilers."""

import os
import shutil
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import Field

from ..records.errors import InputError
from ..system.tomlfile import Table, read_toml, validate


class CompilerSettings(Table):
    """The compiler settings describe the compilers of this machine."""

    include: list[str] = Field(default_factory=list)
    python: str | None = None


def config_folder() -> Path:
    return platformdirs.user_config_path("mctl")


def config_file() -> Path:
    return config_folder() / "config.toml"


def project_settings(folder: Path) -> tuple[dict[str, Any], Path, str]:
    """The project's tables, their file, and their key in that file."""
    if (path := folder / "mctl.toml").is_file():
        return read_toml(path), path, ""
    # A pyproject.toml that never names us is not ours to find fault with.
    if (path := folder / "pyproject.toml").is_file() and b"mctl" in path.read_bytes():
        tools = read_toml(path).get("tool")
        if isinstance(tools, dict) and "mctl" in tools:
            return tools["mctl"], path, "tool.mctl"
    return {}, path, ""


def configured_python(folder: Path) -> Path | None:
    """For a target in that folder: from MCTL_PYTHON, or the settings of the nearest project, or the user's own."""
    if named := os.environ.get("MCTL_PYTHON"):
        return python_at(named, Path.cwd())
    # Another user's file, in a shared folder such as /tmp, is none of the project's.
    above = (project_settings(each) for each in (folder, *folder.parents) if os.access(each, os.X_OK))
    nearest = next((each for each in above if each[0] and each[1].stat().st_uid == each[1].parent.stat().st_uid), None)
    own = (read_toml(path), path, "") if (path := config_file()).is_file() else None
    for tables, path, key in filter(None, (nearest, own)):
        given = tables.get("compiler", {}) if isinstance(tables, dict) else tables
        if named := validate(CompilerSettings, given, path, prefix=f"{key}.compiler".lstrip(".")).python:
            return python_at(named, path.parent)
    return None


def python_at(named: str, folder: Path) -> Path:
    """It may be named by its path from that folder, by the folder of its environment, or as a command."""
    path = Path(os.path.abspath(folder / os.path.expanduser(named)))  # noqa: PTH100, PTH111 - its link must stay
    if path.is_dir():
        return path / "bin" / "python"
    return path if "/" in named else Path(shutil.which(named) or path)


def machine_include() -> list[Path]:
    """Header folders that differ from machine to machine, and so have no place in a target file."""
    if not (path := config_file()).is_file():
        return []
    table = validate(CompilerSettings, read_toml(path).get("compiler", {}), path, prefix="compiler")
    folders = [path.parent / Path(each).expanduser() for each in table.include]
    for index, folder in enumerate(folders):
        if not folder.is_dir():
            raise InputError.at(path, f"compiler.include[{index}]", f"{folder} is not a folder", "correct or remove it")
    return folders
