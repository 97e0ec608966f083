from collections import Counter

import pytest

from raymorph.faces.labels import Label
from raymorph.faces.splits import DEFAULT_SHARES, FRLL_SHARES, assign_splits


def splits_of(names, shares, collection="frll"):
    splits = assign_splits([Label(f"{collection}/{name}") for name in names], {}, shares, 0)
    return {subject.partition("/")[2]: split for subject, split in splits.items()}


@pytest.mark.parametrize(("count", "shares"), [(102, FRLL_SHARES), (40, DEFAULT_SHARES)])
def test_leaving_anyone_out_moves_at_most_two_and_nobody_between_training_and_test(count, shares):
    names = [f"{number:03d}" for number in range(count)]
    everyone = splits_of(names, shares)
    for absent in names:
        fewer = splits_of([name for name in names if name != absent], shares)
        moves = [{everyone[name], split} for name, split in fewer.items() if split != everyone[name]]
        assert len(moves) <= 2
        assert {"train", "test"} not in moves


def test_a_renamed_folder_is_split_as_before():
    assert splits_of(range(30), DEFAULT_SHARES, "photos") == splits_of(range(30), DEFAULT_SHARES, "photos (copy)")


def test_added_subjects_bring_the_splits_to_their_shares():
    settled = {f"c/{number}": "test" for number in range(20)}
    splits = assign_splits([Label(f"c/{number}") for number in range(100)], settled, DEFAULT_SHARES, 0)
    assert Counter(splits.values()) == {"train": 65, "validation": 10, "test": 25}
