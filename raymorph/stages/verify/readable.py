"""Reading what can still be read of a damaged workspace.

A damaged file is passed over here without a word, as the inspection names it when it checks the file's checksum.
"""

from collections.abc import Callable, Sequence

from raymorph.errors import Damaged
from raymorph.faces.labels import Face
from raymorph.storage.paths import map_in_threads
from raymorph.workspace.pair_sets import PairSet, group_segments, read_segment
from raymorph.workspace.roster import Roster, read_rosters
from raymorph.workspace.runs import Plan, plan_files, read_plan
from raymorph.workspace.workspace import Workspace


def readable_faces(workspace: Workspace) -> list[Face]:
    faces_by_part = _read_undamaged(workspace.faces_in, workspace.part_names("faces"))
    return [face for faces in faces_by_part for face in faces]


def readable_pair_sets(workspace: Workspace) -> dict[str, PairSet]:
    """The pair sets by name, each with those of its segments that can be read."""
    return group_segments(_read_undamaged(read_segment, workspace.parts("pairs")))


def readable_plans(workspace: Workspace) -> list[Plan]:
    return _read_undamaged(read_plan, plan_files(workspace))


def readable_rosters(workspace: Workspace) -> dict[str, Roster]:
    """The rosters that can be read, by collection."""
    rosters: dict[str, Roster] = {}
    for part_rosters in _read_undamaged(lambda part: read_rosters(workspace, [part]), workspace.part_names("splits")):
        rosters.update(part_rosters)
    return rosters


def _read_undamaged[Source, Content](read: Callable[[Source], Content], sources: Sequence[Source]) -> list[Content]:
    def read_or_none(source: Source) -> Content | None:
        try:
            return read(source)
        except Damaged:
            return None

    return [content for content in map_in_threads(read_or_none, sources) if content is not None]
