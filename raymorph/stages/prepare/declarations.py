"""What the user has declared about who is who, with --twins and --same-person."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from raymorph.faces.labels import Label, Labels
from raymorph.faces.subjects import NamePair, full_names, group_names_by_person, merge_subjects, spelt_as_stored
from raymorph.settings import Prepare
from raymorph.stages.prepare.holdings import Holdings


class Declarations(NamedTuple):
    """The pairs of subjects that the user has named for one collection, now or in an earlier command.

    The fields' names are keys of the collection's stored record.
    """

    twins: list[NamePair]
    """Two people who look like one."""
    same_person: list[NamePair]
    """Two names of one person."""


def settle_subjects(labels: Labels, holdings: Holdings, settings: Prepare) -> tuple[Labels, Declarations]:
    """The labels with one name for each person, spelt as it is stored, and the declarations that hold for them."""
    labels = spelt_as_stored(labels, holdings.roster.splits)
    declarations = Declarations(
        twins=_declared_pairs("twins", settings.twins, labels, holdings),
        same_person=_declared_pairs("same_person", settings.same_person, labels, holdings),
    )
    named_subjects = {face.subject for face in holdings.faces if face.is_named}
    labels = merge_subjects(labels, group_names_by_person(declarations.same_person), holdings.splits, named_subjects)
    return labels, declarations


def explained_pairs(declarations: Declarations, holdings: Holdings) -> set[frozenset[str]]:
    """The pairs of subjects that may look like one person, by what was declared for any collection."""
    twins = list(declarations.twins)
    same_person = list(declarations.same_person)
    for record in holdings.records.values():
        twins += record.get("twins", ())
        same_person += record.get("same_person", ())

    explained = {frozenset(pair) for pair in twins}
    for names in group_names_by_person(same_person):
        explained.update(frozenset(pair) for pair in itertools.combinations(names, 2))
    return explained


def _declared_pairs(setting: str, new_pairs: Sequence[NamePair], labels: Labels, holdings: Holdings) -> list[NamePair]:
    """The pairs that the collection's record has for a setting, and then the new ones, with their full names."""
    record = holdings.records.get(holdings.collection, {})
    pairs = [(first, second) for first, second in record.get(setting, ())]
    if new_pairs:
        known_subjects = set(holdings.splits)
        known_subjects.update(label.subject for label in labels.values() if isinstance(label, Label))
        known_subjects.update(itertools.chain.from_iterable(pairs))
        flag = "--" + setting.replace("_", "-")
        pairs += full_names(new_pairs, flag, holdings.collection, known_subjects)
    return list(dict.fromkeys(pairs))
