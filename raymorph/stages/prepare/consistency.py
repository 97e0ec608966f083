"""Checks that a `prepare` agrees with those that filled the workspace before it."""

from collections.abc import Mapping

from raymorph.errors import UserError
from raymorph.faces.labels import Label, Labels
from raymorph.faces.names import normal_name
from raymorph.settings import Prepare
from raymorph.stages.prepare.holdings import Holdings
from raymorph.storage import png
from raymorph.validation import first_difference

_FIXED_FOR_A_WORKSPACE = ("master_size",)
_FIXED_FOR_A_COLLECTION = (*_FIXED_FOR_A_WORKSPACE, "layout", "detector", "training_only", "split", "seed")


def check_is_same_collection(holdings: Holdings, file_ids: Mapping[str, str]) -> None:
    """Refuses a folder that has a stored collection's name but none of its photos, lest their subjects merge."""
    recorded_ids = holdings.roster.subjects.keys()
    if recorded_ids and recorded_ids.isdisjoint(file_ids.values()):
        raise UserError(
            f'the collection "{holdings.collection}" holds other photos; pass --collection with a new name, or with '
            "that name to add these photos to it (subjects of the same name then count as one person)"
        )


def check_same_settings(holdings: Holdings, settings: Prepare) -> None:
    """Refuses a change of a setting that the stored faces depend on."""
    for collection in sorted(holdings.rosters.keys() & holdings.records.keys()):
        fixed_names = _FIXED_FOR_A_COLLECTION if collection == holdings.collection else _FIXED_FOR_A_WORKSPACE
        requested = {name: getattr(settings, name) for name in fixed_names}
        if difference := first_difference(holdings.records[collection], requested):
            raise UserError(f'"{collection}" was prepared with {difference}; use the same settings or a new workspace')

    if holdings.faces:  # The records may be lost, so a stored crop is measured too.
        (image,) = holdings.workspace.images(holdings.faces[:1])
        size = png.open_png(image).width
        if size != settings.master_size:
            raise UserError(f"the stored crops have {size} px; pass --master-size {size} or use a new workspace")


def check_photos_unchanged(holdings: Holdings, labels: Labels, file_ids: Mapping[str, str]) -> None:
    """Refuses a photo that is stored already, and whose content or label is now another."""
    for source, face in holdings.collection_faces.items():
        if source in file_ids and file_ids[source] != face.face_id:
            raise UserError(f"{source} changed after it was prepared; rename it, or use a new workspace")
        label = labels.get(source)
        if not isinstance(label, Label):
            continue
        label = label._replace(split=label.split or face.split)
        if difference := first_difference(_with_normal_names(face._asdict()), _with_normal_names(label._asdict())):
            raise UserError(f"{source} was prepared with {difference}; use the same layout or a new workspace")


def _with_normal_names(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: normal_name(value) if isinstance(value, str) else value for name, value in fields.items()}
