import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raymorph.errors import UserError
from raymorph.faces import closest_pairs, pairing
from raymorph.faces.comparisons import choose_probes, genuine_pairs, impostor_pairs
from raymorph.faces.labels import Face
from raymorph.faces.pair_list import read_pair_list


def face(source, subject, role="either", split="test", sitting=None, collection="c"):
    return Face(f"id-{collection}-{source}", collection, source, subject, split, role, sitting, True, "part")


@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.integers(1, 300))
def test_random_pairs_are_distinct_and_reach_every_pair_of_two_people(sizes, count):
    subjects = [[(person, shot) for shot in range(size)] for person, size in enumerate(sizes)]
    possible = {(a, b) for a, b in itertools.combinations(itertools.chain(*subjects), 2) if a[0] != b[0]}
    pairs = list(pairing.random_pairs(subjects, count, 0))
    assert len(pairs) == len(set(pairs)) == min(count, len(possible))
    assert set(pairs) <= possible


@pytest.mark.parametrize("comparator", ["cosine", "euclidean"])
@pytest.mark.parametrize("count", [7, 500])
def test_the_blockwise_search_equals_sorting_all_pairs(comparator, count, monkeypatch):
    monkeypatch.setattr(closest_pairs, "DISTANCES_AT_ONCE", 60)
    monkeypatch.setattr(closest_pairs, "PAIRS_PER_SEARCH", 23)
    means = torch.randn(20, 5, generator=torch.Generator().manual_seed(0)).double()

    def distance(pair):
        a, b = means[list(pair)]
        return -torch.cosine_similarity(a, b, 0) if comparator == "cosine" else torch.dist(a, b)

    expected = sorted(itertools.combinations(range(20), 2), key=distance)
    assert list(pairing.closest_subjects(means, comparator, count)) == expected[:count]


def test_equally_distant_subjects_come_once_each_however_the_search_is_cut(monkeypatch):
    means = torch.arange(12.0).remainder(3)[:, None]
    expected = sorted(itertools.combinations(range(12), 2), key=lambda pair: abs(pair[0] % 3 - pair[1] % 3))
    for distances_at_once, pairs_per_search in itertools.product((12, 40, 999), (1, 5, 99)):
        monkeypatch.setattr(closest_pairs, "DISTANCES_AT_ONCE", distances_at_once)
        monkeypatch.setattr(closest_pairs, "PAIRS_PER_SEARCH", pairs_per_search)
        assert list(pairing.closest_subjects(means, "euclidean", 66)) == expected


def test_a_longer_choice_begins_with_the_shorter_one():
    subjects = [[(person, shot) for shot in range(9)] for person in range(9)]
    means = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
    for choose in (
        lambda count: pairing.random_pairs(subjects, count, 0),
        lambda count: pairing.similar_pairs(subjects, means, "cosine", count, 30, 0),
    ):
        assert list(choose(500))[:33] == list(choose(33))


def test_every_pair_is_as_likely_to_be_drawn_first():
    firsts = Counter(next(pairing.random_pairs([[0], [1], [2, 3]], 1, seed)) for seed in range(300))
    assert len(firsts) == 5
    assert all(40 < count < 80 for count in firsts.values())


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_no_pair_crosses_two_classes_and_none_within_one_is_missed(classes):
    class_of = [number for number, size in enumerate(classes) for _ in range(size)]
    subjects = [[(person, photo) for photo in range(1 + person % 2)] for person in range(len(class_of))]
    means = torch.randn(len(class_of), 3, generator=torch.Generator().manual_seed(0))
    for choose in (
        lambda *limits: pairing.similar_pairs(subjects, means, "cosine", 999, 9, 0, *limits),
        lambda *limits: pairing.random_pairs(subjects, 999, 0, *limits),
    ):
        within_a_class = [(a, b) for a, b in choose() if class_of[a[0]] == class_of[b[0]]]
        assert sorted(choose(classes)) == sorted(within_a_class)


def test_similar_pairs_take_a_few_photos_from_the_closest_subjects_first():
    subjects = [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]
    means = torch.tensor([[0.0], [5.0], [4.0]])
    pairs = list(pairing.similar_pairs(subjects, means, "euclidean", count=5, per_subject_pair=3, seed=0))
    assert [a[0] + b[0] for a, b in pairs] == ["bc"] * 3 + ["ac"] * 2
    assert len(set(pairs)) == 5


def test_a_probe_is_another_photo_from_another_sitting_in_the_probe_role():
    faces = [
        face("a1", "a", sitting="May"),
        face("a2", "a", sitting="May"),
        face("a3", "a", sitting="June", role="probe"),
        face("b1", "b"),
        face("b2", "b", role="source"),
    ]
    for seed in range(5):
        assert choose_probes(faces, seed, 1)[[0, 1, 3, 4], 0].tolist() == [2, 2, -1, 3]
    assert sorted(genuine_pairs(faces, 0).tolist()) == [[0, 2], [1, 2], [4, 3]]
    assert sorted(impostor_pairs(faces, 99, 0).tolist()) == [[a, b] for a in (0, 1, 2) for b in (3, 4)]


FACES = [
    *(face(f"neutral/00{n}_03.jpg", f"c/00{n}", "source") for n in (1, 2, 3)),
    face("smiling/001_08.jpg", "c/001", "probe"),
    face("neutral/004_03.jpg", "c/004", split="train"),
    face("s1/1.pgm", "d/s1", collection="d"),
    face("s2/1.pgm", "d/s2", collection="d"),
]


def read(tmp_path, text, note=print):
    (tmp_path / "pairs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    rejects = {"neutral/009_03.jpg": "empty file"}
    pairs = read_pair_list(tmp_path / "pairs.csv", FACES, rejects, note)
    return list(dict.fromkeys(pairs))


@pytest.mark.parametrize(
    "text",
    [
        "001_03.jpg,002_03.jpg\n003_03.jpg,001_03.jpg",
        "001_03.jpg, 002_03.jpg\n003_03.jpg, 001_03.jpg\n\n",
        "001_03.jpg   002_03.jpg \n003_03.jpg\t001_03.jpg\n",
        "\ufeffImage 1;Image 2\r\n001_03.JPG;002_03.jpg\r\n;\r\n003_03.jpg;001_03.jpg\r\n",
        'Pairs, second try\n\nA\tB\n"001_03.jpg"\t"002_03.jpg"\n003_03.png\t001_03.png\n',
        "face_a,face_b\n001_03,002_03\n003_03,001_03",
        "face_b,face_a\n002_03,001_03\n001_03,003_03",
        ",a,b\n0,001_03.jpg,002_03.jpg\n1,003_03.jpg,001_03.jpg",
        "C:\\x\\neutral\\001_03.jpg,/x/neutral/002_03.jpg\nc/neutral/003_03.jpg,id-c-neutral/001_03.jpg",
        "# mine\n001_03.jpg,002_03.jpg,out.png\n001_03.jpg,002_03.jpg,out.png\n003_03.jpg,001_03.jpg,other.png",
    ],
)
def test_a_pair_list_is_read_as_people_save_it(tmp_path, text):
    assert [(pair.a, pair.b) for pair in read(tmp_path, text)] == [(FACES[0], FACES[1]), (FACES[2], FACES[0])]


@pytest.mark.parametrize("text", ["Name,face_a,face_b\nmine,001_03,002_03", "a,b,score,name\n001_03,002_03,1,mine"])
def test_a_column_headed_name_may_stand_anywhere(tmp_path, text):
    assert read(tmp_path, text) == [(FACES[0], FACES[1], "mine")]


def test_output_names_are_kept_and_what_is_passed_over_is_said(tmp_path):
    notes = []
    listed = read(tmp_path, "a,b,out\n001_03.jpg,002_03.jpg,m.png\n001_03.jpg,002_03.jpg,m.png", notes.append)
    assert [pair.name for pair in listed] == ["m.png"]
    assert notes == [f"{tmp_path}/pairs.csv: line 1 is taken as a heading"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("001_03.jpg,002_03.jpg\n\n003_3.jpg,001_03.jpg", 'line 3: no face "003_3.jpg"; did you mean "003_03.jpg"'),
        ("01_03.jpg,02_03.jpg\n001_03.jpg,002_03.jpg", 'line 1: no face "01_03.jpg"'),
        ("01_03,02_03\n001_03,002_03", 'line 1: no face "01_03"'),
        ("001_03.jpg,002_03.jpg\n003_03.jpg", "line 2: a pair needs two"),
        ("001_03.jpg,002_03.jpg,003_03.jpg", "a third photo"),
        ("001_03.jpg,001_03.jpg", "needs two people"),
        ("002_03.jpg,001_08.jpg", "is a probe"),
        ("001_03.jpg,004_03.jpg", "no pair may cross"),
        ("001_03.jpg,s1/1.pgm", "one collection"),
        ("1.pgm,s2/1.pgm", "fits d/s1/1.pgm and d/s2/1.pgm"),
        ("001_03.jpg,009_03.jpg", r"was rejected \(empty file\)"),
        ("\n\n", "is empty"),
        ("001_03.jpg,002_03.jpg".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def numbered_pairs(tmp_path, text, morphs=None):
    faces = [face(f"{number}.jpg", f"c/{number}") for number in range(5)]
    (tmp_path / "pairs.csv").write_text(text)
    pairs = read_pair_list(tmp_path / "pairs.csv", faces, {}, print, morphs)
    return [(pair.a.source, pair.b.source, pair.name) for pair in pairs]


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\n1,3,4",
        "pair,image1,image2\n1,3,4",
        "1,3.jpg,4.jpg",
        "image2,image1\n4,3",
        "a,b,similarity\n3.jpg,4.jpg,0.9",
        "subject_a,subject_b,face_a,face_b\n1,2,3.jpg,4.jpg",
    ],
)
def test_a_number_beside_the_pair_is_neither_a_photo_nor_a_name(tmp_path, text):
    assert numbered_pairs(tmp_path, text) == [("3.jpg", "4.jpg", None)]


def test_three_numbers_that_may_each_be_a_photo_are_refused(tmp_path):
    with pytest.raises(UserError, match="line 1: columns 1, 2, 3 may each be a photo"):
        numbered_pairs(tmp_path, "1,3,4")


@pytest.mark.parametrize("text", ["m.png,3.jpg,4.jpg", "3.jpg,4.jpg,m.png", "m.png 3 4", ",morph,a,b\n0,m,3,4"])
def test_the_file_of_an_imported_morph_may_come_first_or_last(tmp_path, text):
    assert numbered_pairs(tmp_path, text, ["x/m.png"]) == [("3.jpg", "4.jpg", "x/m.png")]


def test_a_first_pair_of_unknown_numbers_is_no_header(tmp_path):
    (tmp_path / "pairs.csv").write_text("1,2\n001_03,002_03")
    with pytest.raises(UserError, match='line 1: no face "1"'):
        list(read_pair_list(tmp_path / "pairs.csv", FACES[:2], {}, print))
