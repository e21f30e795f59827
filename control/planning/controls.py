"""Checking a target's [controls], and what a search of them has to download."""

from pathlib import Path

from ...kernels.target.model import Target
from ...kernels.target.schema import ControlsTable
from ...records.approval import Action, Question
from ...records.errors import InputError
from ...records.trial import ACF_PARAMETER
from ...search.controls.acf import ACF
from ...search.controls.catalog import pack_download
from ...search.controls.core import core_download
from ...search.controls.packs import BoosterPack, read_booster_pack
from ...search.controls.spaces import NvccSearchSpace, PtxasSearchSpace


class ControlsFiles:
    """These are the files that [controls] names. Making this reads those on disk, and uses no network."""

    def __init__(self, target: Target) -> None:
        self._table = table = target.file.controls or ControlsTable()
        folder = target.path.parent
        if ACF_PARAMETER in target.space.values:
            raise InputError.at(target.path, f"params.{ACF_PARAMETER}", "controls use this name", "rename it")
        if table.space == "nvcc" and target.tree.main.suffix == ".ptx":
            raise InputError.at(target.path, "controls.space", "nvcc's controls need C++", 'use "ptxas" for PTX')
        if table.file and not (folder / table.file).is_file():
            problem = f"{folder / table.file} does not exist"
            raise InputError.at(target.path, "controls.file", problem, "give its path relative to the target file")
        kind = PtxasSearchSpace if table.space == "ptxas" else NvccSearchSpace
        self.space = kind(table.version, file=table.file and folder / table.file)
        self.published_packs = [name for name in table.packs if not _is_path(name, folder)]
        self.hints: list[ACF] = []
        for name in table.packs:
            if name not in self.published_packs:
                self.add(read_booster_pack(folder / name))

    def add(self, pack: BoosterPack) -> None:
        for acf in pack.acfs_for(self._table.space).values():
            acf.check_version(self.space.version, "this task")
            self.hints.append(acf)

    def question(self) -> Question | None:
        """None when nothing needs to be downloaded."""
        downloads = (core_download(), self.space.pending_download(), *map(pack_download, self.published_packs))
        actions = tuple(
            Action(
                kind="download",
                command=("download", each.source, str(each.destination)),
                why=each.what,
                risk=each.terms,
                bound="once, outside the task's time",
            )
            for each in filter(None, downloads)
        )
        return Question(title="Download NVIDIA's files for compiler controls", actions=actions) if actions else None


def _is_path(name: str, folder: Path) -> bool:
    return "/" in name or name.endswith(".zip") or (folder / name).exists()
