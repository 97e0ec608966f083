"""The checks of who is who, on real faces."""

import io
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from raymorph.faces.alignment import Aligner
from raymorph.faces.copies import find_copies
from raymorph.faces.identities import check_subject, distance_to_others, find_aliases
from raymorph.faces.neighbours import nearest
from raymorph.faces.photos import read_photo
from raymorph.recognition.catalog import find_system
from raymorph.stages.embeddings.reading import load_for_scoring
from raymorph.stages.prepare.crops import crop_photos
from tests.tiny import TINY


@pytest.fixture(scope="module")
def crop():
    align = Aligner.from_settings(TINY.prepare.recorded()).load()
    dlib = load_for_scoring(find_system("dlib"))
    return lambda photos: [row for row in crop_photos(photos, align, dlib) if "image" in row]


@pytest.fixture(scope="module")
def people(orl, crop):
    """The crops of each of ORL's forty people."""
    folders = (orl / f"s{number}" for number in range(1, 41))
    return [crop([partial(read_photo, path) for path in sorted(folder.iterdir())]) for folder in folders]


def embeddings(rows):
    return np.array([row["embedding"] for row in rows], np.float32)


def check_alone(rows, stored):
    """Checks one subject's photos in a workspace that has nobody else."""
    return check_subject(embeddings(rows), stored, lambda _: np.inf)


def aliases(subjects, new):
    """The aliases among named subjects, of which the last `new` are new."""
    means = torch.from_numpy(np.stack([embeddings(rows).mean(0) for rows in subjects]))
    counts = torch.tensor([len(rows) for rows in subjects])
    is_new = torch.arange(len(means)) >= len(means) - new
    is_named = torch.ones(len(means), dtype=torch.bool)
    return find_aliases(means, counts, is_new, is_named)


def copies(rows, first_new):
    def thumbnails(indices):
        return [rows[index]["thumbnail"] for index in indices]

    return find_copies(torch.from_numpy(embeddings(rows)), first_new, thumbnails)


@pytest.mark.slow
def test_orl_raises_no_alarm(people):
    assert [check_alone(rows, stored=0).strays for rows in people] == [[]] * 40
    assert aliases(people, new=40) == []
    assert aliases([rows[:1] for rows in people], new=40) == []
    assert copies([row for rows in people for row in rows], 0) == {}  # It has shots that are a moment apart.


@pytest.mark.parametrize("person", range(0, 40, 4))
def test_one_photo_of_somebody_else_is_a_stray_and_ten_are_a_second_person(people, person):
    stored = people[person]
    other = people[person + 1]
    check = check_alone(stored + other[:1], len(stored))
    assert (check.strays, check.is_mixed) == ([len(stored)], False)
    assert check_alone(other[:1] + stored, 0).strays == [0]
    assert check_alone(stored + other, len(stored)).is_mixed
    assert check_alone(stored[:1] + other, 1).is_mixed


def test_a_look_alike_is_a_stray_if_the_workspace_knows_who_it_is(people):
    means = torch.from_numpy(np.stack([embeddings(rows[:5]).mean(0) for rows in people]))
    distances = torch.cdist(means, means).fill_diagonal_(torch.inf)
    subject, look_alike = divmod(int(distances.argmin()), len(people))
    photos = people[subject][:5] + people[look_alike][5:]
    to_others = partial(distance_to_others, means, subject)
    assert not check_alone(photos, 5).is_mixed
    assert check_subject(embeddings(photos), 5, to_others).is_mixed
    for person, rows in enumerate(people):
        assert check_subject(embeddings(rows), 5, partial(distance_to_others, means, person)).strays == []


def test_two_photos_that_disagree_are_both_strays(people):
    check = check_alone([people[0][0], people[1][0]], 0)
    assert (check.strays, check.is_mixed) == ([0, 1], False)


@pytest.mark.parametrize("person", range(0, 40, 4))
def test_a_person_under_a_second_name_is_found(people, person):
    assert aliases([*(rows[:5] for rows in people), people[person][5:]], new=1) == [(person, 40)]


def test_a_person_is_found_behind_many_names_of_one_photo_each(people):
    stored = [rows[:4] for rows in people]
    single_photos = [[row] for row in people[2][4:]]
    pairs = aliases(stored + single_photos, new=6)
    assert {(2, name) for name in range(40, 46)} <= set(pairs)


@pytest.mark.slow
def test_look_alikes_among_many_subjects_raise_no_alarm():
    """These subjects lie so densely that thousands are within dlib's limit for a match."""
    means = 0.055 * torch.randn(20_000, 24, generator=torch.Generator().manual_seed(0))
    everyone = torch.ones(len(means), dtype=torch.bool)
    assert nearest(means, torch.arange(100), 1).distances.max() < 0.33
    counts = torch.full((len(means),), 5)
    assert find_aliases(means, counts, everyone, everyone) == []
    means[-1] = means[0] + 0.01
    assert find_aliases(means, counts, everyone, everyone) == [(0, 19_999)]


def compressed(photo, quality):
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "converted": lambda photo: photo,
    "compressed": lambda photo: compressed(photo, 60),
    "reduced": lambda photo: compressed(photo.resize((62, 75), Image.Resampling.LANCZOS), 85),
    "enlarged": lambda photo: photo.resize((230, 280)),
    "cropped and darkened": lambda photo: photo.crop((3, 5, 92, 112)).point(lambda value: 0.8 * value),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow
def test_a_copy_is_known_by_its_picture(people, orl, crop, change):
    rows = [row for person in people[:7] for row in person]

    def read_changed(number):
        return CHANGES[change](read_photo(orl / f"s{number}/1.pgm"))

    changed_rows = crop([partial(read_changed, number) for number in range(1, 8)])
    assert copies(rows + changed_rows, len(rows)) == {70 + person: 10 * person for person in range(7)}


def test_many_copies_all_name_the_first(people):
    assert copies(people[0][:1] * 20, 0) == dict.fromkeys(range(1, 20), 0)


@pytest.mark.parametrize("earlier_only", [False, True])
def test_neighbours_found_in_blocks_are_the_nearest(monkeypatch, earlier_only):
    monkeypatch.setattr("raymorph.faces.neighbours.DISTANCES_AT_ONCE", 1)
    points = torch.randn(90, 5, generator=torch.Generator().manual_seed(0))
    queries = torch.arange(0, 90, 2)
    distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
    if earlier_only:
        distances[torch.ones(90, 90).triu().bool()] = torch.inf
    expected = distances[queries].sort().values[:, :4]
    torch.testing.assert_close(nearest(points, queries, 4, earlier_only).distances, expected, atol=1e-3, rtol=0)
