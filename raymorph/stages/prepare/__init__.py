"""prepare: a folder of photos becomes rows of `faces/` and `rejects/`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.labels import SPLITS, Label, Labels
from raymorph.faces.layouts import label_photos
from raymorph.faces.names import normal_name
from raymorph.faces.photos import Listing, list_folder
from raymorph.faces.splits import DEFAULT_SHARES, FRLL_SHARES
from raymorph.settings import Prepare
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.prepare.crops import stage_crops
from raymorph.stages.prepare.intake import Intake
from raymorph.stages.progress import Outcome, counted, progress_bar
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import Location, StoragePath, map_in_threads, to_path
from raymorph.validation import check_settings
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace, default_settings


def prepare(
    photos: Location, location: Location, settings: Prepare | None = None, preset: str | None = None
) -> Outcome:
    """Adds the photos that the workspace lacks. `preset` is the one that a new workspace remembers."""
    preset, defaults = default_settings(location, preset)
    settings = check_settings(settings or defaults.prepare)
    folder = to_path(photos)
    shares = settings.split or (FRLL_SHARES if settings.layout == "frll" else DEFAULT_SHARES)
    if not sum(shares):
        raise UserError("--split is all zeros; give at least one split a share")
    collection = normal_name(settings.collection or folder.name)
    if "/" in collection or not collection:
        raise UserError(f'"{collection}" cannot name a collection; give --collection a name without a slash')
    listing = list_folder(folder)
    labels = label_photos(folder, listing.photos, settings)
    aligner = Aligner.of(settings.recorded())

    workspace = Workspace.create(location, preset)
    with workspace.exclusive("preparing photos") as check_lock, shared_cluster():
        upgrade(workspace)
        collection = _spelt_as_stored(workspace, collection)
        filled_in = replace(settings, collection=collection, split=shares)
        intake = Intake(workspace, filled_in, _in_collection(labels, collection), _file_ids(folder, listing.photos))
        if settings.collection is None:
            intake.check_is_the_same_collection()
        intake.check_settings()
        intake.check_photos_unchanged()
        intake.reject_without_a_look()
        todo = {intake.ids[source]: folder / source for source in intake.new}
        staged = stage_crops(workspace, todo, filled_in, aligner)
        intake.inspect(staged)
        intake.split_subjects(shares)
        check_lock()
        intake.publish(staged)
    return _outcome(intake, listing, photos, location)


def _spelt_as_stored(workspace: Workspace, collection: str) -> str:
    """An earlier release kept a collection's name as it came."""
    stored = {row["collection"] for row in workspace.rows("splits", ["collection"])}
    return next((name for name in sorted(stored) if normal_name(name) == collection), collection)


def _in_collection(labels: Labels, collection: str) -> Labels:
    return {
        source: label._replace(subject=f"{collection}/{label.subject}") if isinstance(label, Label) else label
        for source, label in labels.items()
    }


def _outcome(intake: Intake, listing: Listing, photos: Location, location: Location) -> Outcome:
    """What the collection now holds. It is an error if that is no face, or fewer than it once had."""
    reasons = [str(row["reason"]) for row in intake.rejects.values()]
    causes = Counter(reason.partition(":")[0] for reason in sorted(reasons)).most_common(3)
    why = f" ({', '.join(f'{count} {cause}' for cause, count in causes)})" if causes else ""
    passed_over = ""
    if listing.passed_over:
        passed_over = (
            f" Passed over {counted(len(listing.passed_over), 'file')} without a photo's suffix, "
            f'such as "{listing.passed_over[0]}".'
        )
    faces = len(intake.kept) + len(intake.new)
    if lost := len(intake.roster.subjects) - faces:
        raise UserError(
            f'{counted(lost, "face")} of "{intake.collection}" are still missing, as {photos} lacks their photos; '
            f"prepare those too, or give them up with: raymorph verify {location} --accept-losses"
        )
    if not faces:
        rejects = intake.workspace.root / "rejects"
        raise UserError(f"no photo in {photos} gave a face{why}; the reasons are in {rejects}.{passed_over}")
    subjects = Counter(intake.roster.splits[subject] for subject in set(intake.roster.subjects.values()))
    sizes = " / ".join(str(subjects[split]) for split in SPLITS)
    return Outcome(
        f'"{intake.collection}" has {counted(faces, "face")} ({len(intake.new):,} new) of {sizes} training / '
        f"validation / test subjects in {location}/faces, and {counted(len(reasons), 'reject')}{why}.{passed_over}",
        f"raymorph {'train' if intake.settings.training_only else 'pairs'} {location}",
    )


def _file_ids(folder: StoragePath, sources: Sequence[str]) -> dict[str, str]:
    """The id that each readable file's face gets."""

    def file_id(source: str) -> str | None:
        try:
            return file_sha256(folder / source)[:20] if (folder / source).is_file() else None
        except OSError:
            return None

    ids: dict[str, str] = {}
    with progress_bar("Reading", len(sources), "photo") as bar:
        for source, found in zip(sources, map_in_threads(file_id, sources), strict=True):
            ids |= {source: found} if found else {}
            bar.update()
    return ids
