"""The `prepare` stage: every photo of a folder becomes a row of `faces/` or of `rejects/`, exactly once.

It reads what the workspace holds (`holdings`), settles the subjects' names (`declarations`) and checks the command
against earlier ones (`consistency`). It sorts the photos (`intake`), crops the new ones (`crops`), reads them back
(`arrivals`) and checks who is who (`identity_checks`). No face is stored before the last step (`publishing`).
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from raymorph.errors import UserError
from raymorph.faces.alignment import Aligner
from raymorph.faces.labels import SPLITS, Label, Labels
from raymorph.faces.layouts import label_photos
from raymorph.faces.names import normal_name
from raymorph.faces.photos import Listing, list_folder
from raymorph.faces.splits import DEFAULT_SHARES, FRLL_SHARES
from raymorph.recognition.catalog import find_system
from raymorph.settings import Prepare
from raymorph.stages.cluster import shared_cluster
from raymorph.stages.prepare.arrivals import collect_arrivals
from raymorph.stages.prepare.consistency import check_is_same_collection, check_photos_unchanged, check_same_settings
from raymorph.stages.prepare.crops import stage_crops
from raymorph.stages.prepare.declarations import settle_subjects
from raymorph.stages.prepare.holdings import Holdings
from raymorph.stages.prepare.identity_checks import check_arrivals
from raymorph.stages.prepare.intake import Intake, Reject
from raymorph.stages.prepare.publishing import add_to_roster, publish
from raymorph.stages.progress import Outcome, counted, progress_bar
from raymorph.storage.hashing import file_sha256
from raymorph.storage.paths import Location, StoragePath, map_in_threads, to_path
from raymorph.validation import check_settings
from raymorph.workspace.upgrade import upgrade
from raymorph.workspace.workspace import Workspace, default_settings

_ID_LENGTH = 20  # hexadecimal digits
_CAUSES_SHOWN = 3


def prepare(
    photos: Location, location: Location, settings: Prepare | None = None, preset: str | None = None
) -> Outcome:
    """Adds the photos that the workspace lacks. `preset` is the one that a new workspace remembers."""
    preset, defaults = default_settings(location, preset)
    settings = check_settings(settings or defaults.prepare)
    folder = to_path(photos)
    shares = _split_shares(settings)
    collection = _collection_name(settings, folder)
    is_named_after_folder = settings.collection is None
    listing = list_folder(folder)
    labels = label_photos(folder, listing.photos, settings)
    aligner = Aligner.from_settings(settings.recorded())
    dlib = find_system("dlib")  # Its embeddings tell who is who.

    workspace = Workspace.create(location, preset)
    with workspace.exclusive("preparing photos") as check_lock, shared_cluster():
        upgrade(workspace)
        file_ids = _file_ids(folder, listing.photos)
        holdings = Holdings(workspace, collection)
        settings = replace(settings, collection=holdings.collection, split=shares)
        labels, declarations = settle_subjects(_in_collection(labels, holdings.collection), holdings, settings)

        if is_named_after_folder:
            check_is_same_collection(holdings, file_ids)
        check_same_settings(holdings, settings)
        check_photos_unchanged(holdings, labels, file_ids)

        intake = Intake(holdings, labels, file_ids, settings.training_only)
        new_photos = {file_ids[source]: folder / source for source in intake.new}
        staged_parts = stage_crops(workspace, new_photos, settings, aligner, dlib)
        arrivals = collect_arrivals(intake, staged_parts)
        for source, reason in check_arrivals(arrivals, holdings, declarations, settings, dlib).items():
            intake.reject(source, reason)

        add_to_roster(intake, shares, settings.seed)
        check_lock()
        publish(intake, staged_parts, declarations, settings, dlib)

    _check_collection_is_whole(intake, listing, photos, location)
    next_command = "train" if settings.training_only else "pairs"
    return Outcome(_summary(intake, listing, location), f"raymorph {next_command} {location}")


def _split_shares(settings: Prepare) -> tuple[float, float, float]:
    """The shares of the subjects that go to training, validation and test."""
    default = FRLL_SHARES if settings.layout == "frll" else DEFAULT_SHARES
    shares = settings.split or default
    if not sum(shares):
        raise UserError("--split is all zeros; give at least one split a share")
    return shares


def _collection_name(settings: Prepare, folder: StoragePath) -> str:
    name = normal_name(settings.collection or folder.name)
    if "/" in name or not name:
        raise UserError(f'"{name}" cannot name a collection; give --collection a name without a slash')
    return name


def _file_ids(folder: StoragePath, sources: Sequence[str]) -> dict[str, str]:
    """A hash of each readable file's content, by source. It becomes the id of that file's face."""

    def hash_file(source: str) -> str | None:
        path = folder / source
        try:
            return file_sha256(path)[:_ID_LENGTH] if path.is_file() else None
        except OSError:
            return None

    file_ids = {}
    with progress_bar("Reading", len(sources), "photo") as bar:
        for source, file_id in zip(sources, map_in_threads(hash_file, sources), strict=True):
            if file_id:
                file_ids[source] = file_id
            bar.update()
    return file_ids


def _in_collection(labels: Labels, collection: str) -> Labels:
    """The labels with each subject's full name, which is COLLECTION/SUBJECT."""
    full_labels = dict(labels)
    for source, label in labels.items():
        if isinstance(label, Label):
            full_labels[source] = label._replace(subject=f"{collection}/{label.subject}")
    return full_labels


def _check_collection_is_whole(intake: Intake, listing: Listing, photos: Location, location: Location) -> None:
    """Refuses to report success if the collection has fewer faces than it once had, or none."""
    holdings = intake.holdings
    lost_count = len(holdings.roster.subjects) - intake.face_count
    if lost_count:
        raise UserError(
            f'"{holdings.collection}" is still missing {counted(lost_count, "face")}, as {photos} lacks their '
            f"photos; prepare those too, or give them up with: raymorph verify {location} --accept-losses"
        )
    if not intake.face_count:
        raise UserError(
            f"no photo in {photos} gave a face{_commonest_causes(intake.rejects.values())}; "
            f"the reasons are in {holdings.workspace.root / 'rejects'}.{_passed_over_remark(listing)}"
        )


def _summary(intake: Intake, listing: Listing, location: Location) -> str:
    """What the collection now holds, and what was left out of it."""
    roster = intake.holdings.roster
    subject_counts = Counter(roster.splits[subject] for subject in set(roster.subjects.values()))
    split_sizes = " / ".join(str(subject_counts[split]) for split in SPLITS)
    return (
        f'"{intake.holdings.collection}" has {counted(intake.face_count, "face")} ({len(intake.new):,} new) of '
        f"{split_sizes} training / validation / test subjects in {location}/faces, and "
        f"{counted(len(intake.rejects), 'reject')}{_commonest_causes(intake.rejects.values())}."
        f"{_passed_over_remark(listing)}"
    )


def _commonest_causes(rejects: Iterable[Reject]) -> str:
    """A bracket such as " (2 duplicate, 1 empty file)". A cause is the part of a reason before its colon."""
    reasons = sorted(reject.reason for reject in rejects)
    if not reasons:
        return ""
    causes = Counter(reason.partition(":")[0] for reason in reasons)
    listed = ", ".join(f"{count} {cause}" for cause, count in causes.most_common(_CAUSES_SHOWN))
    return f" ({listed})"


def _passed_over_remark(listing: Listing) -> str:
    if not listing.passed_over:
        return ""
    return (
        f" Passed over {counted(len(listing.passed_over), 'file')} without a photo's suffix, "
        f'such as "{listing.passed_over[0]}".'
    )
