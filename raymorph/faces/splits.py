"""Splitting subjects into training, validation and test."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS, Label
from raymorph.storage.hashing import digest

DEFAULT_SHARES = (65.0, 10.0, 25.0)
FRLL_SHARES = (40.0, 20.0, 42.0)


def assign_splits(
    labels: Iterable[Label], settled: Mapping[str, str], shares: tuple[float, ...], seed: int
) -> dict[str, str]:
    """Every subject's split. The `settled` never move.

    The others are ranked by a hash of their names, and the ranking is cut into training, validation and test. So one
    subject more or less moves at most the two at the cuts, and nobody past validation.
    """
    splits = dict(settled)
    roles = defaultdict(set)
    for label in labels:
        roles[label.subject].add(label.role)
        if label.split and splits.setdefault(label.subject, label.split) != label.split:
            raise UserError(
                f'the subject "{label.subject}" is given the split {label.split} but is in {splits[label.subject]}; '
                "a subject stays in one split"
            )
    for subject in roles:
        if roles[subject] == {"train"}:
            splits.setdefault(subject, "train")
    ranked = sorted(roles.keys() - splits.keys(), key=lambda subject: _rank(subject, seed))
    places = sorted(deal(len(ranked), Counter(splits.values()), shares), key=SPLITS.index)
    return splits | dict(zip(ranked, places, strict=True))


def deal(count: int, taken: Counter[str], shares: tuple[float, ...]) -> list[str]:
    """The splits of `count` more subjects. Each place goes to the split that is furthest behind its share.

    That is Sainte-Laguë's rule, which meets the shares exactly whenever whole numbers can.
    """
    open_splits = {split: share / sum(shares) for split, share in zip(SPLITS, shares, strict=True) if share}
    sizes = taken.copy()
    places = []
    for _ in range(count):
        split = min(open_splits, key=lambda split: (sizes[split] + 0.5) / open_splits[split])
        sizes[split] += 1
        places.append(split)
    return places


def _rank(subject: str, seed: int) -> tuple[str, str]:
    """The collection's name is left out, so that a renamed folder is split as before."""
    return digest(seed, subject.split("/", 1)[-1]), subject
