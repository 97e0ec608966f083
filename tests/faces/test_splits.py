from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raymorph.errors import UserError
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


def people(numbers):
    return [Label(str(number)) for number in numbers]


def test_frll_splits_40_20_42():
    splits = assign_splits(people(range(102)), {}, FRLL_SHARES, 0)
    assert Counter(splits.values()) == {"train": 40, "validation": 20, "test": 42}
    assert splits == assign_splits(people(reversed(range(102))), {}, FRLL_SHARES, 0)
    assert splits != assign_splits(people(range(102)), {}, FRLL_SHARES, 1)


@given(st.sets(st.integers(0, 60)), st.sets(st.integers(0, 60)))
def test_adding_photos_never_moves_a_subject(first, more):
    before = assign_splits(people(first), {}, (3, 0, 1), 0)
    after = assign_splits(people(more), before, (3, 0, 1), 0)
    assert before.items() <= after.items()
    assert Counter(after.values())["test"] == pytest.approx(len(first | more) / 4, abs=0.5)
    assert "validation" not in after.values()


def test_a_subject_cannot_be_put_in_two_splits():
    with pytest.raises(UserError, match="stays in one split"):
        assign_splits([Label("a", split="test")], {"a": "train"}, (1, 1, 1), 0)
