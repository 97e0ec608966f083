"""Splitting subjects into training, validation and test."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS, Label
from raymorph.storage.hashing import digest

# Shares are in the order of `SPLITS`, and only their ratio matters.
DEFAULT_SHARES = (65.0, 10.0, 25.0)
FRLL_SHARES = (40.0, 20.0, 42.0)


def assign_splits(
    labels: Iterable[Label], settled: Mapping[str, str], shares: tuple[float, ...], seed: int
) -> dict[str, str]:
    """Gives every subject a split. The `settled` subjects keep theirs, and so do those whose label fixes one.

    The others are ranked by a hash of their names, and the ranking is cut into training, validation and test. So one
    subject more or less moves at most the two at the cuts, and nobody past validation.
    """
    splits = dict(settled)
    roles_of_subject = defaultdict(set)
    for label in labels:
        roles_of_subject[label.subject].add(label.role)
        if label.split:
            _fix_split(splits, label.subject, label.split)
    for subject, roles in roles_of_subject.items():
        if roles == {"train"}:
            splits.setdefault(subject, "train")

    free_subjects = roles_of_subject.keys() - splits.keys()
    ranking = sorted(free_subjects, key=lambda subject: _ranking_key(subject, seed))
    new_splits = deal_splits(len(ranking), Counter(splits.values()), shares)
    new_splits.sort(key=SPLITS.index)
    return splits | dict(zip(ranking, new_splits, strict=True))


def deal_splits(count: int, taken: Counter[str], shares: tuple[float, ...]) -> list[str]:
    """The splits for `count` more subjects, where `taken` is the number of subjects that each split has already.

    Each goes to the split that is furthest behind its share. That is Sainte-Laguë's rule, which meets the shares
    exactly whenever whole numbers can.
    """
    fractions = {split: share / sum(shares) for split, share in zip(SPLITS, shares, strict=True) if share}
    sizes = taken.copy()
    new_splits = []
    for _ in range(count):
        furthest_behind = min(fractions, key=lambda split: (sizes[split] + 0.5) / fractions[split])
        sizes[furthest_behind] += 1
        new_splits.append(furthest_behind)
    return new_splits


def _fix_split(splits: dict[str, str], subject: str, split: str) -> None:
    """Enters the split that the user gave a subject, unless the subject is in another."""
    existing_split = splits.setdefault(subject, split)
    if existing_split != split:
        raise UserError(
            f'the subject "{subject}" is given the split {split} but is in {existing_split}; '
            "a subject stays in one split"
        )


def _ranking_key(subject: str, seed: int) -> tuple[str, str]:
    """What subjects are ranked by. The hash leaves out the collection, so that a renamed folder is split as before."""
    name_in_collection = subject.split("/", 1)[-1]
    return digest(seed, name_in_collection), subject
