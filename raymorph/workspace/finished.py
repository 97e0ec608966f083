"""The runs that have been through every pair of a set: what is measured and exported."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from raymorph.errors import UserError
from raymorph.faces.labels import Face
from raymorph.workspace import inventory
from raymorph.workspace.morphs import finished_shards, tallies, total
from raymorph.workspace.pair_sets import PairSet, pair_sets
from raymorph.workspace.runs import Run, Shard, lacking_segments, plans
from raymorph.workspace.workspace import Workspace


@dataclass(frozen=True)
class FinishedRun:
    run: Run
    pair_set: PairSet
    shards: list[Shard]
    failures: int

    def seen(self, faces: Sequence[Face]) -> set[str]:
        """The subjects that its model trained on. Another workspace may have named them otherwise, so photos count."""
        trained_on = set(self.run.training["faces"])
        return {*self.run.training["subjects"], *(face.subject for face in faces if face.face_id in trained_on)}


def finished_runs(workspace: Workspace) -> tuple[list[FinishedRun], list[str]]:
    """Each run and pair set that is whole, and why each unfinished one is left out. A lost file is an error."""
    inventory.require(workspace, "pairs/", "morphs/", "failures/")
    sets = pair_sets(workspace)
    done = finished_shards(workspace)
    finished: list[FinishedRun] = []
    left_out: list[str] = []
    for (run_name, set_name), grouped in itertools.groupby(plans(workspace), lambda plan: (plan.run, plan.pair_set)):
        run = Run.load(workspace, run_name)
        run_plans = list(grouped)
        segments = {segment.number: segment for segment in sets[set_name].segments} if set_name in sets else {}
        for plan in run_plans:
            if plan.segment not in segments:
                raise UserError(
                    f'pairs of "{set_name}" have morphs but are missing from {workspace.root}; make it again'
                )
            plan.check_is_for(segments[plan.segment])
        shards = [shard for plan in run_plans for shard in plan.shards()]
        if lacking_segments(run, run_plans, segments.values()) or any(shard.name not in done for shard in shards):
            left_out.append(f'{run_name} on "{set_name}" is unfinished and is left out')
        elif (tally := total(tallies(workspace, shards))).morphs:
            finished.append(FinishedRun(run, sets[set_name], shards, tally.failures))
        else:
            left_out.append(f'{run_name} on "{set_name}" has only failures and is left out')
    return finished, left_out
