"""Bringing a workspace of an earlier release to today's format. Nothing that it holds is rewritten."""

from collections import Counter
from collections.abc import Collection, Mapping

from raymorph.faces.splits import deal_splits
from raymorph.storage.hashing import digest
from raymorph.workspace.inventory import EVERYTHING, add_new_files, start_inventory
from raymorph.workspace.roster import rebuild_rosters
from raymorph.workspace.workspace import MARKER, Workspace


def upgrade(workspace: Workspace) -> None:
    """Adds the record of splits and the inventory. Call it before storing what an older release would misread."""
    if workspace.is_up_to_date():
        return
    with workspace.exclusive("upgrading the format", wait=True):
        if workspace.is_up_to_date():
            return
        for part in workspace.parts("splits"):  # An upgrade that was killed left these, and they may be out of date.
            part.unlink()
        rebuild_rosters(workspace, workspace.stored_faces())
        start_inventory(workspace, tuple(prefix for prefix in EVERYTHING if prefix != MARKER))
        workspace.mark()
        add_new_files(workspace, (MARKER,))


def splits_of_format_2(
    subjects: Collection[str], settled: Mapping[str, str], shares: tuple[float, ...], seed: int
) -> dict[str, str]:
    """The splits that formats 1 and 2 gave these subjects, if the `settled` ones bear that out.

    Those formats kept a split only in its subject's faces. This brings it back for faces that were lost.
    """
    ranked = sorted(subjects, key=lambda subject: digest(seed, subject))
    splits = dict(zip(ranked, deal_splits(len(ranked), Counter(), shares), strict=True))
    return splits if settled.items() <= splits.items() else {}
