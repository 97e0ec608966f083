"""The runs that have been through every pair of a set. Only those are measured and exported."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.workspace import inventory
from raymorph.workspace.morphs import finished_shards, tallies, total
from raymorph.workspace.pair_sets import PairSet, Segment, pair_sets
from raymorph.workspace.runs import Plan, Run, Shard, lacking_segments, plans
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class FinishedRun:
    """A run on one pair set, in which every pair has become a morph or a failure."""

    run: Run
    pair_set: PairSet
    shards: list[Shard]
    failures: int

    def training_subjects(self, faces: Sequence[Face]) -> set[str]:
        """The subjects that the run's model was trained on.

        A model from another workspace may know them by other names, so a subject also counts if one of its faces does.
        """
        training_face_ids = set(self.run.training["faces"])
        subjects_by_face = {face.subject for face in faces if face.face_id in training_face_ids}
        return set(self.run.training["subjects"]) | subjects_by_face


def finished_runs(workspace: Workspace) -> tuple[list[FinishedRun], list[str]]:
    """The finished runs, and for each other run a sentence on why it is left out. A lost file is an error."""
    inventory.require(workspace, "pairs/", "morphs/", "failures/")
    sets = pair_sets(workspace)
    stored_shards = finished_shards(workspace)
    finished: list[FinishedRun] = []
    left_out: list[str] = []
    for (run_name, set_name), group in itertools.groupby(plans(workspace), attrgetter("run", "pair_set")):
        run = Run.load(workspace, run_name)
        run_plans = list(group)
        segments = sets[set_name].segments if set_name in sets else ()
        _check_plans_have_their_pairs(workspace, run_plans, segments)

        shards = [shard for plan in run_plans for shard in plan.shards()]
        if lacking_segments(run, run_plans, segments) or any(shard.name not in stored_shards for shard in shards):
            left_out.append(f'{run_name} on "{set_name}" is unfinished and is left out')
            continue
        tally = total(tallies(workspace, shards))
        if tally.morphs:
            finished.append(FinishedRun(run, sets[set_name], shards, tally.failures))
        else:
            left_out.append(f'{run_name} on "{set_name}" has only failures and is left out')
    return finished, left_out


def _check_plans_have_their_pairs(workspace: Workspace, run_plans: Sequence[Plan], segments: Sequence[Segment]) -> None:
    segments_by_number = {segment.number: segment for segment in segments}
    for plan in run_plans:
        if plan.segment not in segments_by_number:
            raise UserError(
                f'pairs of "{plan.pair_set}" have morphs but are missing from {workspace.root}; '
                "run your raymorph pairs command again"
            )
        plan.check_is_for(segments_by_number[plan.segment])
