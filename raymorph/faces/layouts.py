"""Reading from a photo's path who is in it and what it is for. A wrong guess would corrupt every threshold."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from raymorph.errors import UserError
from raymorph.faces.labels import Label, Labels
from raymorph.faces.names import differ_only_in_case_error, name_key, normal_name
from raymorph.faces.photos import photo_stem
from raymorph.faces.subject_table import label_from_table
from raymorph.settings import Prepare
from raymorph.storage.paths import StoragePath, to_path

CELEBA_TABLE = "identity_CelebA.txt"
FRLL_ROLES = {"03": "source", "08": "probe"}  # These are its two frontal shots: neutral and smiling.
FERET_FRONTAL_POSES = ("fa", "fb")
FEI_SOURCE_SHOTS = ("-11", "a")


def label_photos(folder: StoragePath, sources: Sequence[str], settings: Prepare) -> Labels:
    """Labels the photos of a folder, whose relative paths are `sources`, in the way that the settings ask for."""
    raw_labels = _read_labels(folder, sources, settings)
    labels = {source: _in_normal_form(label) for source, label in raw_labels.items()}
    labelled = {source: label for source, label in labels.items() if isinstance(label, Label)}
    if not labelled:
        example = sources[0]
        raise UserError(
            f"no photo in {folder} has a subject ({example}: {labels[example]}); "
            "name the layout with --layout, --pattern or --subjects, or pass --training-only"
        )
    _check_letter_case(label.subject for label in labelled.values() if label.identified)
    if settings.training_only:
        labels |= {source: label._replace(role="train", split="train") for source, label in labelled.items()}
    return labels


def _read_labels(folder: StoragePath, sources: Sequence[str], settings: Prepare) -> Labels:
    """The labels as a table, a pattern or a layout spells them."""
    if settings.pattern and (settings.subjects or settings.layout != "folders"):
        raise UserError("--pattern replaces --layout and --subjects; give only one of them")
    if settings.subjects:
        return label_from_table(to_path(settings.subjects), sources)
    if settings.layout == "celeba":
        return label_from_table(_find_celeba_table(folder), sources)
    if settings.pattern:
        return _label_by_pattern(sources, settings.pattern)
    if settings.layout in FILE_NAME_LAYOUTS:
        label_photo = FILE_NAME_LAYOUTS[settings.layout]
        return {source: label_photo(source) for source in sources}
    if settings.layout == "unlabelled" or settings.training_only:
        return {source: Label(subject=source, role="source", identified=False) for source in sources}
    return _label_by_folder(sources)


def _in_normal_form(label: Label | str) -> Label | str:
    """The label with its names in normal form, so that two spellings make neither two subjects nor two sittings."""
    if isinstance(label, str) or not label.identified:
        return label
    subject = normal_name(label.subject)
    if not subject:
        return "its subject's name is blank"
    sitting = normal_name(label.sitting or "")
    return label._replace(subject=subject, sitting=sitting or None)


def _check_letter_case(subjects: Iterable[str]) -> None:
    """Refuses names that differ only in case, as they may be one person or two."""
    first_spellings: dict[str, str] = {}
    for subject in subjects:
        first_spelling = first_spellings.setdefault(name_key(subject), subject)
        if first_spelling != subject:
            raise differ_only_in_case_error(first_spelling, subject)


def _label_by_folder(sources: Sequence[str]) -> Labels:
    """Labels each photo with its first folder, below any that wrap the whole collection (as after unzipping)."""
    folders_of_source = {source: source.split("/")[:-1] for source in sources}
    depth = _count_wrapping_folders(folders_of_source.values())
    return {
        source: Label(folders[depth]) if len(folders) > depth else "not in a subject's folder"
        for source, folders in folders_of_source.items()
    }


def _count_wrapping_folders(paths: Iterable[list[str]]) -> int:
    """The number of levels at the top that have only one folder, with more folders in it."""
    depth = 0
    while True:
        paths = [folders for folders in paths if len(folders) > depth]
        has_one_folder = len({folders[depth] for folders in paths}) == 1
        goes_deeper = any(len(folders) > depth + 1 for folders in paths)
        if not (has_one_folder and goes_deeper):
            return depth
        depth += 1


def _label_by_pattern(sources: Sequence[str], pattern: str) -> Labels:
    """Labels each photo by the groups `subject` and, if there is one, `sitting` of a regular expression."""
    try:
        expression = re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise UserError(f"--pattern is not a valid regular expression: {error}") from None
    if "subject" not in expression.groupindex:
        raise UserError(r"--pattern needs a group named subject, as in '(?P<subject>\d+)_\d+\.jpg'")

    labels: Labels = {}
    for source in sources:
        match = expression.search(source)
        if match and match["subject"]:
            labels[source] = Label(match["subject"], sitting=match.groupdict().get("sitting"))
        else:
            labels[source] = "does not match the pattern"
    return labels


def _find_celeba_table(folder: StoragePath) -> StoragePath:
    for nearby_folder in (folder, folder / "Anno", folder.parent, folder.parent / "Anno"):
        path = nearby_folder / CELEBA_TABLE
        if path.is_file():
            return path
    raise UserError(f"{CELEBA_TABLE} is not in or beside {folder}; give its path with --subjects")


def _label_frll(source: str) -> Label | str:
    match = re.fullmatch(r"(?P<subject>\d{3})_(?P<shot>\d\d)", photo_stem(source))
    if not match:
        return "not named like an FRLL photo (001_03.jpg)"
    if match["shot"] not in FRLL_ROLES:
        return "not a frontal FRLL photo"
    return Label(match["subject"], role=FRLL_ROLES[match["shot"]])


def _label_frgc(source: str) -> Label | str:
    path = PurePosixPath(source)
    match = re.fullmatch(r"(?P<subject>\d{5})d\d+\.jpe?g", path.name.lower())
    if not match:
        return "not an FRGC still (04773d56.JPG)"
    return Label(match["subject"], sitting=path.parent.name or None)


def _label_feret(source: str) -> Label | str:
    match = re.fullmatch(r"(?P<subject>\d{5})_(?P<date>\d{6})_(?P<pose>[a-z]{2})(_\w+)?", photo_stem(source).lower())
    if not match:
        return "not named like a FERET photo (00001_930831_fa_a.ppm.bz2)"
    if match["pose"] not in FERET_FRONTAL_POSES:
        return "not a frontal FERET photo"
    return Label(match["subject"], sitting=match["date"])


def _label_fei(source: str) -> Label | str:
    match = re.fullmatch(r"(?P<subject>\d+)(?P<shot>-\d\d|[ab])", photo_stem(source).lower())
    if not match:
        return "not named like an FEI photo (1-11.jpg, 1a.jpg)"
    return Label(match["subject"], role="source" if match["shot"] in FEI_SOURCE_SHOTS else "probe")


FILE_NAME_LAYOUTS: dict[str, Callable[[str], Label | str]] = {
    "frll": _label_frll,
    "frgc": _label_frgc,
    "feret": _label_feret,
    "fei": _label_fei,
}
"""The collections whose file names say who is in a photo. Each function gives a label, or why there is none."""
