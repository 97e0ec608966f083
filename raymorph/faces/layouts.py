"""Who is in each photo and what it is for, from its path. A wrong guess would corrupt every threshold."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from raymorph.errors import UserError
from raymorph.faces.labels import Label, Labels
from raymorph.faces.names import name_key, normal_name
from raymorph.faces.photos import photo_stem
from raymorph.faces.subject_table import label_from_table
from raymorph.settings import Prepare
from raymorph.storage.paths import StoragePath, to_path


def _frll(source: str) -> Label | str:
    if not (match := re.fullmatch(r"(\d{3})_(\d\d)", photo_stem(source))):
        return "not named like an FRLL photo (001_03.jpg)"
    role = {"03": "source", "08": "probe"}.get(match[2])
    return Label(match[1], role) if role else "not a frontal FRLL photo"


def _frgc(source: str) -> Label | str:
    path = PurePosixPath(source)
    match = re.fullmatch(r"(\d{5})d\d+\.jpe?g", path.name.lower())
    return Label(match[1], sitting=path.parent.name or None) if match else "not an FRGC still (04773d56.JPG)"


def _feret(source: str) -> Label | str:
    if not (match := re.fullmatch(r"(\d{5})_(\d{6})_([a-z]{2})(_\w+)?", photo_stem(source).lower())):
        return "not named like a FERET photo (00001_930831_fa_a.ppm.bz2)"
    return Label(match[1], sitting=match[2]) if match[3] in ("fa", "fb") else "not a frontal FERET photo"


def _fei(source: str) -> Label | str:
    if not (match := re.fullmatch(r"(\d+)(-\d\d|[ab])", photo_stem(source).lower())):
        return "not named like an FEI photo (1-11.jpg, 1a.jpg)"
    return Label(match[1], "source" if match[2] in ("-11", "a") else "probe")


BY_NAME: dict[str, Callable[[str], Label | str]] = {"frll": _frll, "frgc": _frgc, "feret": _feret, "fei": _fei}


def _by_folder(sources: Sequence[str]) -> Labels:
    """The subject is the first folder, below any that wrap the whole collection (as after unzipping)."""
    folders = {source: source.split("/")[:-1] for source in sources}
    deep = [parts for parts in folders.values() if parts]
    depth = 0
    while len({parts[depth] for parts in deep}) == 1 and any(len(parts) > depth + 1 for parts in deep):
        depth += 1
        deep = [parts for parts in deep if len(parts) > depth]
    return {
        source: Label(parts[depth]) if len(parts) > depth else "not in a subject's folder"
        for source, parts in folders.items()
    }


def _by_pattern(sources: Sequence[str], pattern: str) -> Labels:
    try:
        compiled = re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise UserError(f"--pattern is no regular expression: {error}") from None
    if "subject" not in compiled.groupindex:
        raise UserError(r"--pattern needs a group named subject, as in '(?P<subject>\d+)_\d+\.jpg'")
    return {
        source: Label(match["subject"], sitting=match.groupdict().get("sitting"))
        if (match := compiled.search(source)) and match["subject"]
        else "does not match the pattern"
        for source in sources
    }


def _celeba_table(folder: StoragePath) -> StoragePath:
    for near in (folder, folder / "Anno", folder.parent, folder.parent / "Anno"):
        if (near / "identity_CelebA.txt").is_file():
            return near / "identity_CelebA.txt"
    raise UserError(f"identity_CelebA.txt is not in or beside {folder}; give its path with --subjects")


def _in_normal_form(label: Label | str) -> Label | str:
    """Two spellings of a name must not make two subjects, nor two sittings."""
    if isinstance(label, str) or not label.identified:
        return label
    subject = normal_name(label.subject)
    sitting = normal_name(label.sitting or "") or None
    return label._replace(subject=subject, sitting=sitting) if subject else "its subject's name is blank"


def label_photos(folder: StoragePath, sources: Sequence[str], settings: Prepare) -> Labels:
    if settings.pattern and (settings.subjects or settings.layout != "folders"):
        raise UserError("--pattern replaces --layout and --subjects; give only one of them")
    labels: Labels
    if settings.subjects or settings.layout == "celeba":
        labels = label_from_table(to_path(settings.subjects or _celeba_table(folder)), sources)
    elif settings.pattern:
        labels = _by_pattern(sources, settings.pattern)
    elif settings.layout in BY_NAME:
        labels = {source: BY_NAME[settings.layout](source) for source in sources}
    elif settings.layout == "unlabelled" or settings.training_only:
        labels = {source: Label(source, "source", identified=False) for source in sources}
    else:
        labels = _by_folder(sources)

    labels = {source: _in_normal_form(label) for source, label in labels.items()}
    known = {source: label for source, label in labels.items() if isinstance(label, Label)}
    if not known:
        raise UserError(
            f"no photo in {folder} has a subject ({sources[0]}: {labels[sources[0]]}); "
            "name the layout with --layout, --pattern or --subjects, or pass --training-only"
        )
    spellings: dict[str, str] = {}
    for label in known.values():
        if (
            label.identified
            and (other := spellings.setdefault(name_key(label.subject), label.subject)) != label.subject
        ):
            raise UserError(f'the subjects "{other}" and "{label.subject}" differ only in case; merge or rename them')
    if settings.training_only:
        labels |= {source: label._replace(role="train", split="train") for source, label in known.items()}
    return labels
