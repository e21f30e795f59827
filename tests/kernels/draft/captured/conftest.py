import tomllib
from dataclasses import dataclass
from functools import partial

import pytest

from mctl.kernels.draft.captured.regions import regions_of
from mctl.kernels.draft.captured.writer import draft_captured
from mctl.kernels.load.target import read_target
from mctl.kernels.target.model import Target
from mctl.kernels.target.steps import members
from mctl.records.capture import CapturedDraft
from support.seen_launches import allocation


@dataclass
class Written:
    draft: CapturedDraft
    tables: dict
    target: Target

    @property
    def args(self):
        """The tables of the arguments and of their fields, by name."""
        listed = [field for each in self.tables["args"] for field in each.get("fields", [each])]
        assert len(listed) == len(list(members("", self.target.file.args or ())))
        return {each["name"]: {key: value for key, value in each.items() if key != "name"} for each in listed}

    def grid(self, **params):
        return self.target.launches(self.target.baseline | params)[0].grid


@pytest.fixture
def memory(tmp_path_factory):
    return partial(allocation, tmp_path_factory.mktemp("memory"))


@pytest.fixture
def write(tmp_path):
    """Every draft must load as it is, launch as the program did, and find its own data again."""

    def make(code, captured, surveyed=(), ask=None, name="k.cu"):
        (source := tmp_path / name).write_text(code)
        draft = draft_captured(captured, surveyed, source, tmp_path, tmp_path / "k.toml", ask)
        (tmp_path / "k.toml").write_text(draft.text)
        target = read_target(tmp_path / "k.toml")
        for own, launch, shape in zip(target.launches(target.baseline), captured, draft.shapes, strict=False):
            assert (own.grid, own.block, own.shared_bytes) == (launch.grid, launch.block, launch.shared_bytes)
            assert regions_of(target, launch) == shape
        return Written(draft, tomllib.loads(draft.text), target)

    return make
