"""Which stored subject a name stands for, given its spelling and what the user has said about who is who."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from raymorph.errors import UserError, suggest
from raymorph.faces.labels import Label, Labels
from raymorph.faces.names import name_key, normal_name

NamePair = tuple[str, str]


def spelt_as_stored(labels: Labels, stored: Collection[str]) -> Labels:
    """The labels with their subjects as the workspace spells them. An earlier release kept names as they came."""
    by_key = {name_key(subject): subject for subject in stored}
    by_form = {normal_name(subject): subject for subject in stored}
    respelt = dict(labels)
    for source, label in labels.items():
        if not isinstance(label, Label) or not label.identified or label.subject in stored:
            continue
        if subject := by_form.get(normal_name(label.subject)):
            respelt[source] = label._replace(subject=subject)
        elif other := by_key.get(name_key(label.subject)):
            raise UserError(f'the subjects "{other}" and "{label.subject}" differ only in case; merge or rename them')
    return respelt


def full_names(pairs: Iterable[Sequence[str]], flag: str, collection: str, known: Collection[str]) -> list[NamePair]:
    """The subjects that a flag names. One of this collection may be named without it."""
    by_key = {name_key(subject): subject for subject in known}

    def subject(name: str) -> str:
        found = by_key.get(name_key(f"{collection}/{normal_name(name)}")) or by_key.get(name_key(name))
        if found is None:
            hint = suggest(f"{collection}/{name}", known) or "; write one of another collection as COLLECTION/SUBJECT"
            raise UserError(f'{flag} names "{name}", who is no subject{hint}')
        return found

    return [(subject(first), subject(second)) for first, second in pairs]


def people(same_person: Iterable[NamePair]) -> list[list[str]]:
    """The names that each person has. The second name of a person's first pair leads."""
    groups: list[list[str]] = []
    for first, second in same_person:
        joined = [group for group in groups if first in group or second in group]
        names = dict.fromkeys([*(name for group in joined for name in group), second, first])
        groups = [*(group for group in groups if group not in joined), list(names)]
    return groups


def merged(labels: Labels, groups: Iterable[Sequence[str]], splits: Mapping[str, str], named: set[str]) -> Labels:
    """The labels with one subject for each person: the stored one, if there is one.

    `splits` has the stored subjects. Those that are not `named`, such as photos for training only, can be several.
    """
    renamed: dict[str, str] = {}
    for names in groups:
        stored = sorted((name for name in names if name in splits), key=lambda name: name not in named)
        if len(named.intersection(stored)) > 1 or len({splits[name] for name in stored}) > 1:
            raise UserError(
                f'"{stored[0]}" and "{stored[1]}" are both stored, and stored subjects cannot be merged; '
                "give their photos one name in a new workspace"
            )
        renamed |= {name: (stored or names)[0] for name in names if name not in splits}
    return {
        source: label._replace(subject=renamed.get(label.subject, label.subject)) if isinstance(label, Label) else label
        for source, label in labels.items()
    }
