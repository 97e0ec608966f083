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
HARMS = {
    "deleted": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
}


def assert_verify_names(workspace, kind, harm, capsys):
    """Checks that verify names the harm to the first file that matches the glob `kind`. The file is then put back."""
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
    outcomes = {}
    for harm in HARMS:
        workspace = shutil.copytree(source, folder / harm)
        for kind in kinds:
            HARMS[harm](min(workspace.glob(kind)))
        capsys.readouterr()
        with suppress(UserError):  # It may not be sound until the advice has been followed.
            verify(workspace, REPAIR)
        messages = capsys.readouterr().err
        in_use = {name: data for name, data in contents(workspace).items() if not name.startswith("damaged/")}
        advised_commands = set(re.findall(r"Run your raymorph (\w+)", messages))
        is_gone = "Gone for good" in messages
        outcomes[harm] = (in_use, advised_commands, is_gone)
    assert outcomes["deleted"] == outcomes["truncated"]
    return workspace, advised_commands, is_gone
