"""verify: checking a workspace, and on request repairing it or accepting its losses.

In a sound workspace each file is as it was written, each planned morph is there once, and no subject is in two splits.
"""

from collections.abc import Sequence

from raymorph.errors import Damaged, UserError
from raymorph.settings import Verify
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.progress import Outcome, counted, note
from raymorph.stages.verify.inspection import Inspection, inspect
from raymorph.stages.verify.losses import accept_losses
from raymorph.stages.verify.repair import Repair, restore_marker
from raymorph.storage.paths import Location, to_path
from raymorph.validation import check_settings
from raymorph.workspace.problems import Problem, without_advice
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

MAX_PROBLEMS_SHOWN = 20


def verify(location: Location, settings: Verify | None = None) -> Outcome:
    """Checks a workspace. If problems remain, it names each on a line of its own and then raises `UserError`."""
    workspace = _open(location, may_repair=settings is not None and settings.repair)
    settings = check_settings(settings or workspace.settings.verify)
    repair = Repair(workspace, settings)
    with shared_cluster():
        inspection = _mend_and_inspect(workspace, settings, repair)
    if inspection.problems:
        raise UserError(
            f"{location} has {counted(len(inspection.problems), 'problem')}, named above; "
            + _next_step(location, inspection.problems, was_repaired=settings.repair)
        )
    if settings.repair:
        upgrade(workspace)
    return _outcome(location, inspection, repair)


def _open(location: Location, may_repair: bool) -> Workspace:
    """Opens the workspace, even one that has lost its faces. A repair first restores a damaged `workspace.json`."""
    try:
        workspace = Workspace.find(location)
    except Damaged as error:
        note(without_advice(error))
        if not may_repair:
            raise UserError(f"{location} has a problem, named above; {_how_to_repair(location)}") from None
        restore_marker(to_path(location))
        workspace = Workspace.find(location)
    if workspace is None:
        raise UserError(f"{location} is no workspace, as it has no workspace.json; name one that prepare has made")
    return workspace


def _mend_and_inspect(workspace: Workspace, settings: Verify, repair: Repair) -> Inspection:
    """Repairs and accepts losses as the settings ask, and returns an inspection of the result."""
    if settings.repair:  # The repair comes first, so that only what it cannot bring back is given up.
        inspection = _repair_all(repair, _inspect_and_show(workspace, settings))
        if not settings.accept_losses:
            return inspection
    if settings.accept_losses:
        accept_losses(workspace)
    return _inspect_and_show(workspace, settings)


def _inspect_and_show(workspace: Workspace, settings: Verify) -> Inspection:
    inspection = inspect(workspace, settings)
    _show(inspection.problems)
    return inspection


def _repair_all(repair: Repair, inspection: Inspection) -> Inspection:
    """Mends problems until no new one turns up, and returns the last inspection.

    It takes several rounds because one mended problem can reveal another: a restored plan can show missing morphs.
    """
    tried: set[object] = set()
    while True:
        repairable = [problem for problem in inspection.problems if problem.is_repairable]
        untried = [problem for problem in repairable if _identity(problem) not in tried]
        if not untried:
            break
        tried.update(_identity(problem) for problem in untried)
        repair.mend(untried, inspection.files)
        inspection = inspect(repair.workspace, repair.resources)
    if tried and inspection.problems:
        note("After the repair:")
        _show(inspection.problems)
    return inspection


def _identity(problem: Problem) -> object:
    """What a problem is about, whatever its text. A damaged file that was set aside is later reported as missing."""
    return problem.file, problem.to_generate, problem.stem_without_plan


def _show(problems: Sequence[Problem]) -> None:
    for problem in problems[:MAX_PROBLEMS_SHOWN]:
        note(problem.text)
    if len(problems) > MAX_PROBLEMS_SHOWN:
        note(f"… and {len(problems) - MAX_PROBLEMS_SHOWN:,} more")


def _next_step(location: Location, problems: Sequence[Problem], was_repaired: bool) -> str:
    """What the user can do about the problems that remain."""
    if not was_repaired and any(problem.is_repairable for problem in problems):
        return _how_to_repair(location)
    return "follow the advice there, restore the files from a copy, or give up what is lost with --accept-losses"


def _how_to_repair(location: Location) -> str:
    return f"to repair, run: raymorph verify {location} --repair"


def _outcome(location: Location, inspection: Inspection, repair: Repair) -> Outcome:
    """The closing message for a workspace with no problems left."""
    summary = (
        f"{location} is sound: {counted(len(inspection.files), 'file')} as written, "
        f"{counted(inspection.planned_pair_count, 'planned pair')} each once as a morph or a failure, and "
        f"{counted(inspection.face_count, 'face')} with no subject in two splits."
    )
    if repair.gone_count:
        summary += f" Gone for good: {counted(repair.gone_count, 'file')}, named above."
    if not repair.workspace.is_up_to_date():
        summary += " Its format has no inventory, so a lost file could go unnoticed; --repair adds one."
    next_step = "follow the advice above" if repair.has_given_advice else f"raymorph evaluate {location}"
    return Outcome(summary, next_step)
