"""The terms of use of all that went into a data set: its photos, its models and its imported morphs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raymorph.errors import UserError
from raymorph.faces.detection import FACE_DETECTORS
from raymorph.mad.selection import Selection
from raymorph.recognition.catalog import BUILT_IN
from raymorph.workspace.credits import credits_of
from raymorph.workspace.finished import FinishedRun
from raymorph.workspace.runs import IMPORTED
from raymorph.workspace.workspace import Workspace

UNKNOWN_TERMS = "Not stated. Ask its provider before you use or share this set."
FRLL_TERMS = "CC BY 4.0. Face Research Lab London Set, DeBruine & Jones (2017), doi:10.6084/m9.figshare.5047666.v5"
ORL_TERMS = "Credit AT&T Laboratories Cambridge (The Database of Faces)"


class Ingredient(NamedTuple):
    """A collection, a model or an imported method that went into a data set."""

    name: str
    part: str
    """The part that it played, such as "Photos" or "FR system"."""
    terms: str | None


def ingredients_of(selection: Selection, stated_terms: Sequence[str]) -> list[Ingredient]:
    """All that went into the data set, each with its terms. `stated_terms` are the user's, each as NAME=TEXT."""
    ingredients: list[Ingredient] = []
    for finished in selection.finished:
        ingredients += _ingredients_of_run(selection.workspace, finished)
    terms_by_name = _parse_stated_terms(stated_terms, {ingredient.name for ingredient in ingredients})
    return [
        Ingredient(name, part, terms_by_name.get(name) or known_terms or UNKNOWN_TERMS)
        for name, part, known_terms in dict.fromkeys(ingredients)
    ]


def _parse_stated_terms(stated_terms: Sequence[str], known_names: set[str]) -> dict[str, str]:
    """The terms that `--terms` states, by name."""
    terms_by_name = {}
    for statement in stated_terms:
        name, _, text = statement.partition("=")
        terms_by_name[name.strip()] = text
    for name, text in terms_by_name.items():
        if not text or name not in known_names:
            raise UserError(
                f'--terms has "{name}"; write NAME=TEXT, where NAME is one of {", ".join(sorted(known_names))}'
            )
    return terms_by_name


def _ingredients_of_run(workspace: Workspace, finished: FinishedRun) -> Iterator[Ingredient]:
    """All that went into one run's morphs of one pair set, with the terms that raymorph knows."""
    run = finished.run
    collection = finished.pair_set.collection
    yield Ingredient(collection, "Photos", _collection_terms(workspace, collection))

    face_detector = workspace.collection(collection)["detector"]
    yield Ingredient(face_detector, "Face detector", FACE_DETECTORS[face_detector].weights.terms)

    training_collections = {subject.partition("/")[0] for subject in run.training["subjects"]}
    for name in sorted(training_collections):
        yield Ingredient(name, "Training photos of a generator", _collection_terms(workspace, name))

    for system in (*run.systems, *run.training["systems"], *finished.pair_set.chosen_by):
        yield Ingredient(system["name"], "FR system", _system_terms(system["name"]))

    if run.model == IMPORTED:
        yield Ingredient(run.method, "Imported morphs", terms=None)
    else:
        yield from (Ingredient(*credit) for credit in credits_of(run))


def _collection_terms(workspace: Workspace, name: str) -> str | None:
    """The terms of a collection that raymorph recognises. It need not be in this workspace."""
    if workspace.collection_file(name).is_file() and workspace.collection(name)["layout"] == "frll":
        return FRLL_TERMS
    return ORL_TERMS if name == "orl" else None


def _system_terms(name: str) -> str | None:
    """The terms of a built-in FR system."""
    return BUILT_IN[name].weights.terms if name in BUILT_IN else None
