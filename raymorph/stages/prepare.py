"""prepare: a folder of photos becomes rows of `faces/` and `rejects/`."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import torch

from raymorph.errors import UserError
from raymorph.faces.detection import DETECTORS
from raymorph.faces.identities import check_identities
from raymorph.faces.labels import SPLITS, Face, Label, Labels
from raymorph.faces.layouts import label_photos
from raymorph.faces.photos import find_photos
from raymorph.faces.splits import DEFAULT_SHARES, FRLL_SHARES, assign_splits
from raymorph.hashing import digest, file_sha256
from raymorph.presets import DEFAULT_PRESET, PRESETS
from raymorph.settings import Prepare
from raymorph.stages.crops import stage_crops
from raymorph.stages.progress import Outcome, counted, progress_bar
from raymorph.validation import checked, first_difference
from raymorph.workspace import files
from raymorph.workspace.tables import FACES, REJECTS, parquet_bytes, read_table
from raymorph.workspace.workspace import Location, Workspace, local_path


def prepare(photos: Location, location: Location, settings: Prepare | None = None, preset: str | None = None) -> Outcome:
    """Adds the photos that the workspace lacks. `preset` is the one that a new workspace remembers."""
    found = Workspace.find(location)
    preset = preset or (found.preset if found else DEFAULT_PRESET)
    settings, folder = checked(settings or PRESETS[preset].prepare), local_path(photos)
    shares = settings.split or (FRLL_SHARES if settings.layout == "frll" else DEFAULT_SHARES)
    if not sum(shares):
        raise UserError("--split is all zeros; give at least one split a share")
    collection = settings.collection or folder.name
    if "/" in collection:
        raise UserError(f'"{collection}" cannot name a collection; leave out the slash')
    labels = {
        source: label._replace(subject=f"{collection}/{label.subject}") if isinstance(label, Label) else label
        for source, label in label_photos(folder, find_photos(folder), settings).items()
    }
    weights = DETECTORS[settings.detector][0].verified()

    workspace = Workspace.create(location, preset)
    with workspace.exclusive("preparing photos"):
        known, ids = workspace.faces(), _file_ids(folder, list(labels))
        own = [face for face in known if face.collection == collection]
        if own and settings.collection is None and not {face.face_id for face in own} & set(ids.values()):
            raise UserError(
                f'the collection "{collection}" holds other photos; pass --collection with that name to add '
                "these to it, subjects of the same name being the same people, or with a new name"
            )
        settings = replace(settings, collection=collection, split=shares)
        _check_settings(workspace, settings, {face.collection for face in known})
        _check_unchanged(own, labels, ids)
        rejects_part = workspace.part("rejects", digest(collection))
        earlier = read_table(rejects_part).to_pylist() if rejects_part.exists() else []
        judged = {row["file_id"]: row["reason"] for row in earlier if row["file_id"] and own}

        new, rejects = _sort_out(labels, ids, known, collection, judged)
        embed = not settings.training_only and any(label.identified for label in new.values())
        staged = stage_crops(workspace, {ids[source]: folder / source for source in new}, settings, weights, embed)
        judged |= _inspect(staged, {ids[source]: label for source, label in new.items()})
        rejects |= {source: judged[ids[source]] for source in new if ids[source] in judged}
        new = {source: label for source, label in new.items() if source not in rejects}
        splits = assign_splits(new.values(), {face.subject: face.split for face in own}, shares, settings.seed)

        files.replace(_record_path(workspace, collection), files.json_bytes(asdict(settings)))
        rows = [row for row in earlier if row["source"] not in labels] + [
            {"collection": collection, "source": source, "reason": reason}
            | {"file_id": ids[source] if judged.get(ids.get(source)) == reason else None}
            for source, reason in sorted(rejects.items())
        ]
        files.replace(rejects_part, parquet_bytes(REJECTS, rows))
        described = {
            ids[source]: label._asdict() | {"collection": collection, "source": source, "split": splits[label.subject]}
            for source, label in new.items()
        }
        _publish(workspace, staged, described)

    causes = Counter(row["reason"].partition(":")[0] for row in rows)
    why = ", ".join(f"{count} {cause}" for cause, count in causes.most_common(3))
    if not splits:
        raise UserError(f"no photo in {photos} gave a face ({why}); the reasons are in {workspace.root / 'rejects'}")
    sizes = " / ".join(str(list(splits.values()).count(split)) for split in SPLITS)
    return Outcome(
        f'"{collection}" has {counted(len(own) + len(new), "face")} ({len(new):,} new) of {sizes} training / '
        f"validation / test subjects in {location}/faces, and {counted(len(rows), 'reject')}{f' ({why})' if rows else ''}.",
        f"raymorph {'train' if settings.training_only else 'pairs'} {location}",
    )


def _file_ids(folder: Path, sources: Sequence[str]) -> dict[str, str]:
    """The id that each readable file's face gets."""

    def file_id(source: str) -> str | None:
        try:
            return file_sha256(folder / source)[:20] if (folder / source).is_file() else None
        except OSError:
            return None

    ids = {}
    pool = ThreadPoolExecutor(8)
    try:
        with progress_bar("Reading", len(sources), "photo") as bar:
            for source, found in zip(sources, pool.map(file_id, sources), strict=True):
                ids |= {source: found} if found else {}
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    return ids


def _record_path(workspace: Workspace, collection: str) -> Path:
    return workspace.root / "collections" / f"{digest(collection)}.json"


def _check_settings(workspace: Workspace, settings: Prepare, collections: set[str]) -> None:
    for name in sorted(collections):
        own = name == settings.collection
        fixed = ("master_size", "detector", "training_only", "split", "seed") if own else ("master_size",)
        wanted = {key: getattr(settings, key) for key in fixed}
        if difference := first_difference(files.read_json(_record_path(workspace, name)), wanted):
            raise UserError(f'"{name}" was prepared with {difference}; use the same settings or a new workspace')


def _check_unchanged(own: Sequence[Face], labels: Labels, ids: dict[str, str]) -> None:
    for face in own:
        if ids.get(face.source, face.face_id) != face.face_id:
            raise UserError(f"{face.source} changed after it was prepared; rename it, or use a new workspace")
        label = labels.get(face.source)
        if isinstance(label, Label):
            wanted = label._asdict() | {"split": label.split or face.split}
            if difference := first_difference(face._asdict(), wanted):
                raise UserError(f"{face.source} was prepared with {difference}; use the same layout or a new workspace")


def _sort_out(
    labels: Labels, ids: dict[str, str], known: Sequence[Face], collection: str, judged: dict[str, str]
) -> tuple[dict[str, Label], dict[str, str]]:
    """The photos to crop, and the reasons of those that are rejected without a look."""
    holders = {face.face_id: f"{face.collection}/{face.source}" for face in known}
    stored = {face.source for face in known if face.collection == collection}
    new, rejects = {}, {}
    for source, label in labels.items():
        if source in stored:
            continue
        if isinstance(label, str):
            rejects[source] = label
        elif source not in ids:
            rejects[source] = "the file cannot be opened"
        elif ids[source] in judged:
            rejects[source] = judged[ids[source]]
        elif ids[source] in holders:  # A copy would be its own probe, or sit in two splits.
            rejects[source] = f"duplicate: the same file as {holders[ids[source]]}"
        else:
            holders[ids[source]], new[source] = f"{collection}/{source}", label
    return new, rejects


def _inspect(staged: Sequence[Path], labels: dict[str, Label]) -> dict[str, str]:
    """Checks the subjects of the staged crops, and returns the reasons of those that failed, by id."""
    reasons, embeddings = {}, defaultdict(list)
    for part in staged:
        for row in read_table(part, ["face_id", "reason", "embedding"]).to_pylist():
            if row["face_id"] in labels and row["reason"]:
                reasons[row["face_id"]] = row["reason"]
            elif row["face_id"] in labels and row["embedding"]:
                embeddings[labels[row["face_id"]].subject].append(torch.tensor(row["embedding"]))
    check_identities({subject: torch.stack(vectors) for subject, vectors in embeddings.items()})
    return reasons


def _publish(workspace: Workspace, staged: Sequence[Path], described: dict[str, dict[str, object]]) -> None:
    for part in staged:
        rows = [row | described[row["face_id"]] for row in read_table(part).to_pylist() if row["face_id"] in described]
        if rows:
            files.put_once(workspace.part("faces", digest([row["face_id"] for row in rows])), parquet_bytes(FACES, rows))
    if staged:
        shutil.rmtree(staged[0].parent)
