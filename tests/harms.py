"""Losing a workspace's files, and watching what verify makes of it."""

import re
import shutil
from contextlib import suppress

import pytest

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.settings import Verify
from raymorph.stages.verify import verify
from tests.tiny import ONE, contents

REPAIR = Verify(repair=True, **ONE)
HARMS = {"deleted": lambda path: path.unlink(), "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9])}


def assert_verify_names(workspace, kind, harm, capsys):
    """Harms the first file that fits the pattern `kind`, and puts it back afterwards."""
    path = min(workspace.glob(kind))
    written = path.read_bytes()
    HARMS[harm](path)
    before = contents(workspace)
    capsys.readouterr()
    with pytest.raises(SystemExit, match=r"named above.*--repair"):
        main(["verify", str(workspace)])
    assert str(path) in capsys.readouterr().err
    assert contents(workspace) == before
    path.write_bytes(written)


def repaired(source, folder, kinds, capsys):
    """Repairs a copy in which a file of each kind was deleted, and one in which it was truncated.

    Both must end alike, so the advice needs following only once. Returns one of them, the commands that the repair
    advised, and whether it said that something is gone for good.
    """
    outcomes = []
    for harm in HARMS:
        workspace = shutil.copytree(source, folder / harm)
        for kind in kinds:
            HARMS[harm](min(workspace.glob(kind)))
        capsys.readouterr()
        with suppress(UserError):  # It may not be sound until the advice has been followed.
            verify(workspace, REPAIR)
        said = capsys.readouterr().err
        in_use = {name: data for name, data in contents(workspace).items() if not name.startswith("damaged/")}
        outcomes.append((in_use, set(re.findall(r"Run your raymorph (\w+)", said)), "Gone for good" in said))
    assert outcomes[0] == outcomes[1]
    return workspace, *outcomes[0][1:]
