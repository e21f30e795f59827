"""Where a drop-in may be saved, and when its task is too old for it."""

import hashlib

import pytest

from mctl.control.export.pytorch import import_name, require_unchanged
from mctl.records.errors import InputError

RELATIVE = "def source():\n    from .layers import act\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "package").mkdir()
    for name in ("__init__.py", "model.py"):
        (tmp_path / "package" / name).write_text("")
    return tmp_path / "package" / "model.py"


@pytest.mark.parametrize(
    ("path", "text", "name"), [("fast.py", "import torch", "fast"), ("package/fast.py", RELATIVE, "package.fast")]
)
def test_a_drop_in_is_named_as_it_is_imported(tmp_path, source, path, text, name):
    assert import_name(tmp_path / path, text, source) == name


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [("fast.py", RELATIVE, "relative imports"), ("torch.py", "import torch.nn", "hide"), ("random.py", "", "hide")],
)
def test_a_place_where_it_could_not_be_imported_is_refused(tmp_path, source, path, text, words):
    with pytest.raises(InputError, match=words):
        import_name(tmp_path / path, text, source)


def test_an_edit_since_the_task_is_not_undone(source):
    hashes = {str(source): hashlib.sha256(b"").hexdigest(), str(source.with_name("gone.py")): ""}
    require_unchanged(hashes, "t")
    source.write_text("SCALE = 3")
    with pytest.raises(InputError, match=r"model\.py has changed since task t"):
        require_unchanged(hashes, "t")
