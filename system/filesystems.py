"""Which file system a path lies on."""

import os
import re
from pathlib import Path

_MOUNTS = Path("/proc/self/mountinfo")
# Nearly every file system in user space is a remote one, but for the layers of a container.
_NETWORK = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb3|afs|panfs|wekafs|gfs2|ocfs2|pvfs2|orangefs|dvs|fuse(\.(?!.*overlay).*)?"
)


def network_file_system(path: Path) -> str | None:
    """Its type, such as `nfs4`. None on a local disk. The path need not exist."""
    try:
        table = os.fsdecode(_MOUNTS.read_bytes())
    except OSError:
        return None
    kinds: dict[Path, str] = {}  # A later mount hides an earlier one on the same folder.
    for line in table.split("\n"):
        if found := re.match(r"(?:\S+ ){4}(\S+) .*? - (\S+)", line):
            kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), found[1]))] = found[2]
    real = Path(os.path.realpath(path))
    kind = next((kinds[each] for each in (real, *real.parents) if each in kinds), "")
    return kind if _NETWORK.fullmatch(kind) else None
