"""Which stored subject a name stands for, given its spelling and what the user has said about who is who."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Label, Labels
from raymorph.faces.names import differ_only_in_case_error, name_key, normal_name

NamePair = tuple[str, str]


def spelt_as_stored(labels: Labels, stored: Collection[str]) -> Labels:
    """The labels with their subjects as the workspace spells them. An earlier release kept names as they came."""
    stored_by_key = {name_key(subject): subject for subject in stored}
    stored_by_normal_name = {normal_name(subject): subject for subject in stored}
    respelt = dict(labels)
    for source, label in labels.items():
        if not isinstance(label, Label) or not label.identified or label.subject in stored:
            continue
        if stored_subject := stored_by_normal_name.get(normal_name(label.subject)):
            respelt[source] = label._replace(subject=stored_subject)
        elif stored_in_other_case := stored_by_key.get(name_key(label.subject)):
            raise differ_only_in_case_error(stored_in_other_case, label.subject)
    return respelt


def full_names(pairs: Iterable[Sequence[str]], flag: str, collection: str, known: Collection[str]) -> list[NamePair]:
    """The pairs of subjects that a flag names, each as COLLECTION/SUBJECT. The flag may leave out this `collection`."""
    known_by_key = {name_key(subject): subject for subject in known}

    def full_name(name: str) -> str:
        for spelling in (f"{collection}/{normal_name(name)}", name):
            if subject := known_by_key.get(name_key(spelling)):
                return subject
        hint = suggest(f"{collection}/{name}", known) or "; write one of another collection as COLLECTION/SUBJECT"
        raise UserError(f'{flag} names "{name}", but there is no such subject{hint}')

    return [(full_name(first), full_name(second)) for first, second in pairs]


def group_names_by_person(same_person: Iterable[NamePair]) -> list[list[str]]:
    """Joins pairs of names into the list of each person's names. The second name of a person's first pair leads."""
    groups: list[list[str]] = []
    for first, second in same_person:
        other_groups = []
        names = []
        for group in groups:
            if first in group or second in group:
                names += group
            else:
                other_groups.append(group)
        names_once_each = list(dict.fromkeys([*names, second, first]))
        groups = [*other_groups, names_once_each]
    return groups


def merge_subjects(
    labels: Labels, groups: Iterable[Sequence[str]], splits: Mapping[str, str], named: set[str]
) -> Labels:
    """The labels with one subject for each group of names that are one person.

    `splits` has the split of each stored subject, and `named` the stored subjects that `Face.is_named` holds for.
    """
    new_names: dict[str, str] = {}
    for names in groups:
        kept_name = _name_to_keep(names, splits, named)
        new_names |= {name: kept_name for name in names if name not in splits}

    merged_labels = dict(labels)
    for source, label in labels.items():
        if isinstance(label, Label) and label.subject in new_names:
            merged_labels[source] = label._replace(subject=new_names[label.subject])
    return merged_labels


def _name_to_keep(names: Sequence[str], splits: Mapping[str, str], named: set[str]) -> str:
    """The name that a person's new photos get: a stored one if there is one, or else the first.

    A person can have several stored subjects in one split if at most one is `named`, as with photos for training only.
    """
    stored = [name for name in names if name in splits]
    if not stored:
        return names[0]
    stored.sort(key=lambda name: name not in named)  # The named come first.
    has_several_named = len(named.intersection(stored)) > 1
    has_several_splits = len({splits[name] for name in stored}) > 1
    if has_several_named or has_several_splits:
        raise UserError(
            f'"{stored[0]}" and "{stored[1]}" are both stored, and stored subjects cannot be merged; '
            "give their photos one name in a new workspace"
        )
    return stored[0]
