"""Virtual environments of a user's project, which hold neither mctl nor what it needs."""

import venv
from importlib import util
from pathlib import Path


def environment(prefix, **releases):
    """Returns its Python. Each package is empty, but one whose release is None is a link to the tests' own."""
    venv.create(prefix, symlinks=True)
    site = site_of(prefix / "bin/python")
    for name, release in releases.items():
        if release is None:
            (site / name).symlink_to(Path(util.find_spec(name).origin).parent)
            (info,) = (site / name).resolve().parent.glob(f"*{name}-*.dist-info")
            (site / info.name).symlink_to(info)
            continue
        (site / name).mkdir()
        (site / name / "__init__.py").touch()
        (info := site / f"{name}-{release}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {release}\n")
    return prefix / "bin/python"


def site_of(python):
    return next(python.parents[1].glob("lib/*/site-packages"))
