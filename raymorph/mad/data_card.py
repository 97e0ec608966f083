"""An export's data card: what is in it, how it was made, and on what terms."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from raymorph.errors import UserError
from raymorph.faces.detection import DETECTORS
from raymorph.faces.media import medium_title
from raymorph.mad.census import Census
from raymorph.mad.selection import Selection
from raymorph.metrics.tables import Table
from raymorph.recognition.catalog import BUILT_IN
from raymorph.settings import Export
from raymorph.workspace.credits import credits_of
from raymorph.workspace.runs import IMPORTED

UNKNOWN = "Not stated. Ask its provider before you use or share this set."
FRLL = "CC BY 4.0. Face Research Lab London Set, DeBruine & Jones (2017), doi:10.6084/m9.figshare.5047666.v5"
ORL = "Credit AT&T Laboratories Cambridge (The Database of Faces)"


def terms(selection: Selection, stated: Sequence[str]) -> list[tuple[str, str, str]]:
    """Every source and model involved: its name, its part, and its terms. `stated` are the user's NAME=TEXT."""
    found = list(dict.fromkeys(_involved(selection)))
    given = {name.strip(): text for name, _, text in (entry.partition("=") for entry in stated)}
    for name, text in given.items():
        if not text or name not in (known := {own for own, *_ in found}):
            hint = f"one of {', '.join(sorted(known))}" if text else "a collection or model"
            raise UserError(f'--terms has "{name}"; write NAME=TEXT, where NAME is {hint}')
    return [(name, part, given.get(name, own or UNKNOWN)) for name, part, own in found]


def _involved(selection: Selection) -> Iterator[tuple[str, str, str | None]]:
    workspace = selection.workspace

    def of_photos(name: str) -> str | None:
        is_frll = workspace.collection_file(name).is_file() and workspace.collection(name)["layout"] == "frll"
        return FRLL if is_frll else ORL if name == "orl" else None

    for one in selection.finished:
        run, collection = one.run, one.pair_set.collection
        yield collection, "Photos", of_photos(collection)
        detector = workspace.collection(collection)["detector"]
        yield detector, "Face detector", DETECTORS[detector][0].terms
        trained_on = sorted({subject.partition("/")[0] for subject in run.training["subjects"]})
        for name in trained_on:
            yield name, "Training photos of a generator", of_photos(name)
        for system in (*run.systems, *run.training["systems"], *one.pair_set.chosen_by):
            yield system["name"], "FR system", BUILT_IN[system["name"]][0].terms if system["name"] in BUILT_IN else None
        if run.model == IMPORTED:
            yield run.method, "Imported morphs", None
            continue
        yield from credits_of(run)


def _table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return Table("", "", list(head), [list(map(str, row)) for row in rows]).markdown()


def data_card(selection: Selection, settings: Export, census: Census, involved: list[tuple[str, str, str]]) -> str:
    """The card as Markdown. All that it says of the images was counted on those that were written."""
    framing = selection.framing
    checks = "\n".join(f"- {sentence}" for sentence in _checks(census))
    images = [(*key, count) for key, count in sorted(census.images.items())]
    origins = [(*key, count, census.grey[key]) for key, count in sorted(census.origins.items())]
    seen = {subject for finished in selection.finished for subject in finished.seen(selection.faces)}
    subjects = [(split, len(names), len(names & seen)) for split, names in sorted(census.subjects.items())]
    codec = "PNG" if settings.codec == "png" else f"JPEG at quality {settings.quality}"
    return f"""# Face morphs and bona fide images

Made with raymorph {version("raymorph")} to train and test morphing-attack detectors. Every image labelled `attack` is a
synthetic morph of two people. All of it is biometric data. `manifest.csv` lists each image with its sources.

## Checked on the images that were written

{checks}

## Counts

{_table(("Split", "Label", "Method", "Images"), images)}

{_table(("Split", "Collection", "Label", "Images", "Of which grey"), origins)}

{_table(("Split", "Subjects", "Of whom a generator trained on"), subjects)}

## Settings of both labels

Metadata, and so the file's length, differs by label: give a detector the pixels only.

- Layout: {settings.format}
- View: left {framing.view.left:g}, top {framing.view.top:g}, width {framing.view.width:g} of FFHQ's framing
- Size before the medium: {framing.cut_size} px
- Medium: {medium_title(framing.medium)}, seed {framing.seed}
- Codec: {codec}

## Methods

{_table(("Method", "Run", "Pairs that failed", "Settings"), _methods(selection))}

## Terms

All of these hold together.

{_table(("Name", "Part", "Terms"), involved)}
"""


def _checks(census: Census) -> Iterator[str]:
    """A sentence for each check, which says what was found."""
    if shared := census.subjects_in_two_splits():
        yield f"**Subjects in two splits: {len(shared):,}.**"
    else:
        yield "No subject is in two splits."
    if len(census.forms) > 1:
        yield f"**The images differ in form: {'; '.join(sorted(census.forms))}.**"
    else:
        yield f"Every image is a {min(census.forms)} file."
    if census.one_label_origins():
        yield "**A collection has images of only one label in a split.**"
    else:
        yield "In each split, both labels come from the same collections."
    if census.wrongly_marked:
        yield f"**Images whose metadata contradicts their label: {census.wrongly_marked:,}.**"
    else:
        yield "Every morph says in its metadata that it is one, and no photo does."


def _methods(selection: Selection) -> Iterator[tuple[str, str, int, str]]:
    for run in selection.runs.values():
        failures = sum(finished.failures for finished in selection.finished if finished.run.name == run.name)
        settings = "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in run.described().items())
        yield selection.names[run.name], run.name, failures, settings
