"""verify: every file there and as it was written, every planned morph exactly once, and no subject in two splits."""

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
from raymorph.workspace.problems import Problem, damage
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace

SHOWN = 20  # problems


def verify(location: Location, settings: Verify | None = None) -> Outcome:
    """Names each problem on a line of its own, and then raises `UserError`."""
    workspace = _open(location, repair=bool(settings and settings.repair))
    settings = check_settings(settings or workspace.settings.verify)
    repair = Repair(workspace, settings)
    with shared_cluster():
        if settings.accept_losses and not settings.repair:
            accept_losses(workspace)
        inspection = inspect(workspace, settings)
        _show(inspection.problems)
        if settings.repair:
            inspection = _repair(repair, inspection)
        if settings.accept_losses and settings.repair:  # Only what the repair could not bring back is given up.
            accept_losses(workspace)
            inspection = inspect(workspace, settings)
            _show(inspection.problems)
    if inspection.problems:
        raise UserError(
            f"{location} has {counted(len(inspection.problems), 'problem')}, named above; "
            + _way_out(location, inspection.problems, settings)
        )
    if settings.repair:
        upgrade(workspace)
    return _outcome(location, inspection, repair)


def _open(location: Location, repair: bool) -> Workspace:
    try:
        workspace = Workspace.find(location)
    except Damaged as error:
        note(damage(error))
        if not repair:
            remedy = f"to repair, run: raymorph verify {location} --repair"
            raise UserError(f"{location} has a problem, named above; {remedy}") from None
        restore_marker(to_path(location))
        workspace = Workspace.find(location)
    if workspace is None:
        raise UserError(f"{location} is no workspace, as it has no workspace.json; name one that prepare has made")
    return workspace


def _repair(repair: Repair, inspection: Inspection) -> Inspection:
    """Mends until nothing new turns up: a restored plan, for one, can show that morphs are missing."""
    tried: set[object] = set()
    while untried := [one for one in inspection.problems if one.has_remedy and _matter(one) not in tried]:
        tried.update(map(_matter, untried))
        repair.mend(untried, inspection.files)
        inspection = inspect(repair.workspace, repair.resources)
    if tried and inspection.problems:
        note("After the repair:")
        _show(inspection.problems)
    return inspection


def _matter(problem: Problem) -> object:
    """What a problem is about. A damaged file that was moved away is the same matter when it is found missing."""
    return problem.file, problem.unmade, problem.unplanned


def _show(problems: Sequence[Problem]) -> None:
    for problem in problems[:SHOWN]:
        note(problem.text)
    if len(problems) > SHOWN:
        note(f"… and {len(problems) - SHOWN:,} more")


def _way_out(location: Location, problems: Sequence[Problem], settings: Verify) -> str:
    if not settings.repair and any(problem.has_remedy for problem in problems):
        return f"to repair, run: raymorph verify {location} --repair"
    return "follow the advice there, restore the files from a copy, or give up what is lost with --accept-losses"


def _outcome(location: Location, inspection: Inspection, repair: Repair) -> Outcome:
    summary = (
        f"{location} is sound: {counted(len(inspection.files), 'file')} as written, "
        f"{counted(inspection.planned_pairs, 'planned pair')} each once as a morph or a failure, and "
        f"{counted(inspection.faces, 'face')} with no subject in two splits."
    )
    if repair.gone:
        summary += f" Gone for good: {counted(len(repair.gone), 'file')}, named above."
    if not repair.workspace.is_up_to_date():
        summary += " Its format has no inventory, so a lost file could go unnoticed; --repair adds one."
    return Outcome(summary, "follow the advice above" if repair.advice else f"raymorph evaluate {location}")
