"""Splitting subjects into training, validation and test."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from raymorph.errors import UserError
from raymorph.faces.labels import SPLITS, Label
from raymorph.hashing import digest

DEFAULT_SHARES = (65.0, 10.0, 25.0)
FRLL_SHARES = (40.0, 20.0, 42.0)


def assign_splits(
    labels: Iterable[Label], settled: Mapping[str, str], shares: tuple[float, ...], seed: int
) -> dict[str, str]:
    """Every subject's split. The `settled` never move; each new one, in seeded order, joins the split most behind."""
    splits, roles = dict(settled), defaultdict(set)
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
    counts = Counter(splits.values())
    open_splits = {split: share / sum(shares) for split, share in zip(SPLITS, shares, strict=True) if share}
    for subject in sorted(roles.keys() - splits.keys(), key=lambda subject: digest(seed, subject)):
        # Sainte-Laguë's rule: it meets the shares exactly whenever whole numbers can.
        splits[subject] = min(open_splits, key=lambda split: (counts[split] + 0.5) / open_splits[split])
        counts[splits[subject]] += 1
    return splits
