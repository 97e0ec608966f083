"""An export's data card: what is in it, how it was made, and on what terms."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from raymorph.faces.media import medium_title
from raymorph.mad.census import Census
from raymorph.mad.selection import Selection
from raymorph.mad.terms import Ingredient
from raymorph.metrics.tables import Table
from raymorph.settings import Export


def data_card(selection: Selection, settings: Export, census: Census, ingredients: Sequence[Ingredient]) -> str:
    """The card as Markdown. All that it says of the images was counted on those that were written."""
    framing = selection.framing
    checks = "\n".join(f"- {sentence}" for sentence in _checks(census))
    codec = "PNG" if settings.codec == "png" else f"JPEG at quality {settings.quality}"
    return f"""# Face morphs and bona fide images

Made with raymorph {version("raymorph")} to train and test morphing-attack detectors. Every image labelled `attack` is a
synthetic morph of two people. All of it is biometric data. `manifest.csv` lists each image with its sources.

## Checked on the images that were written

{checks}

## Counts

{_images_by_method_table(census)}

{_images_by_collection_table(census)}

{_subjects_table(selection, census)}

## Settings of both labels

Metadata, and so the file's length, differs by label: give a detector the pixels only.

- Layout: {settings.format}
- View: left {framing.view.left:g}, top {framing.view.top:g}, width {framing.view.width:g} of FFHQ's framing
- Size before the medium: {framing.cut_size} px
- Medium: {medium_title(framing.medium)}, seed {framing.seed}
- Codec: {codec}

## Methods

{_methods_table(selection)}

## Terms

All of these terms apply to the data set at once.

{_markdown_table(("Name", "Part", "Terms"), ingredients)}
"""


def _checks(census: Census) -> Iterator[str]:
    """A sentence for each check, which says what was found. A check that failed is in bold."""
    shared_subjects = census.subjects_in_two_splits()
    if shared_subjects:
        yield f"**Subjects in two splits: {len(shared_subjects):,}.**"
    else:
        yield "No subject is in two splits."
    if len(census.forms) > 1:
        yield f"**The images differ in form: {'; '.join(sorted(census.forms))}.**"
    else:
        yield f"Every image is a {min(census.forms)} file."
    if census.has_collection_with_one_label():
        yield "**A collection has images of only one label in a split.**"
    else:
        yield "In each split, both labels come from the same collections."
    if census.wrongly_marked:
        yield f"**Images whose metadata contradicts their label: {census.wrongly_marked:,}.**"
    else:
        yield "Every morph says in its metadata that it is one, and no photo does."


def _images_by_method_table(census: Census) -> str:
    rows = [(split, label, method, count) for (split, label, method), count in sorted(census.by_method.items())]
    return _markdown_table(("Split", "Label", "Method", "Images"), rows)


def _images_by_collection_table(census: Census) -> str:
    rows = []
    for (split, collection, label), count in sorted(census.by_collection.items()):
        rows.append((split, collection, label, count, census.grey_by_collection[split, collection, label]))
    return _markdown_table(("Split", "Collection", "Label", "Images", "Of which grey"), rows)


def _subjects_table(selection: Selection, census: Census) -> str:
    seen_by_generators: set[str] = set()
    for finished in selection.finished:
        seen_by_generators.update(finished.training_subjects(selection.faces))
    rows = []
    for split, subjects in sorted(census.subjects_by_split.items()):
        rows.append((split, len(subjects), len(subjects & seen_by_generators)))
    return _markdown_table(("Split", "Subjects", "Of whom a generator trained on"), rows)


def _methods_table(selection: Selection) -> str:
    rows = []
    for run in selection.runs.values():
        failures = sum(finished.failures for finished in selection.finished if finished.run.name == run.name)
        settings = "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in run.described().items())
        rows.append((selection.names[run.name], run.name, failures, settings))
    return _markdown_table(("Method", "Run", "Pairs that failed", "Settings"), rows)


def _markdown_table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return Table(name="", title="", head=list(head), rows=[list(map(str, row)) for row in rows]).markdown()
