"""Noticing a wrong layout: one "subject" whose photos show different people."""

from collections.abc import Mapping

import torch
from torch import Tensor

from raymorph.errors import UserError

# dlib's distances are about 0.35 within a person and 0.8 between people; its own match limit is 0.6.
STRANGERS = 0.65
ENOUGH_PHOTOS = 4  # With fewer, one hard photo would stop a sound collection.
MOST_PHOTOS = 200


def check_identities(embeddings: Mapping[str, Tensor]) -> None:
    """Takes each subject's dlib embeddings. Refuses one plainly mixed subject, or a majority of doubtful ones."""
    spread = {
        subject: torch.pdist(photos[:: len(photos) // MOST_PHOTOS + 1]).quantile(0.5).item()
        for subject, photos in embeddings.items()
        if len(photos) > 1
    }
    doubtful = sorted(subject for subject, distance in spread.items() if distance > STRANGERS)
    plain = [subject for subject in doubtful if len(embeddings[subject]) >= ENOUGH_PHOTOS]
    if mixed := plain or (doubtful if 2 * len(doubtful) > len(spread) else []):
        others = f" (and of {len(mixed) - 1} more)" if len(mixed) > 1 else ""
        raise UserError(
            f'the photos of the subject "{mixed[0]}"{others} show different people, so no face was added; '
            "name the right layout with --layout, --pattern or --subjects, or move the stray photos"
        )
