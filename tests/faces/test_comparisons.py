import random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raymorph.faces import comparisons
from raymorph.faces.labels import ROLES, Face
from raymorph.storage.hashing import digest

PHOTOS = st.lists(
    st.tuples(st.sampled_from("ab"), st.sampled_from(ROLES), st.sampled_from([None, "May", "June"])), max_size=24
)


def faces_of(photos, face_class=Face):
    return [
        face_class(str(number), "c", f"{number}.jpg", subject, "test", role, sitting, True, "part")
        for number, (subject, role, sitting) in enumerate(photos)
    ]


@settings(deadline=None)
@given(PHOTOS, st.sampled_from([3, 1000]))
def test_genuine_pairs_are_a_seeded_sample_of_the_sorted_list_of_all(photos, limit):
    faces = faces_of(photos)
    generator = random.Random(5)
    expected = []
    for subject in dict.fromkeys(face.subject for face in faces):
        sources = [index for index, face in enumerate(faces) if face.subject == subject and face.is_source]
        fair = {(min(a, b), max(a, b)) for a in sources for b in range(len(faces)) if faces[b].can_probe(faces[a])}
        for a, b in generator.sample(sorted(fair), min(len(fair), limit)):
            expected.append([a, b] if faces[a].is_source and faces[b].is_probe else [b, a])
    with patch.object(comparisons, "MAX_GENUINE_PER_SUBJECT", limit):
        assert comparisons.genuine_pairs(faces, 5).tolist() == expected


@settings(deadline=None)
@given(PHOTOS)
def test_probes_are_the_first_fair_photos_in_a_seeded_order(photos):
    faces = faces_of(photos)
    order = sorted(range(len(faces)), key=lambda index: digest(5, faces[index].face_id))
    fair = [[index for index in order if faces[index].can_probe(source)] for source in faces]
    assert comparisons.choose_probes(faces, 5, 3).tolist() == [[*indices, -1, -1, -1][:3] for indices in fair]


@pytest.mark.parametrize("sittings", [[None], ["May"], ["May", "June"], range(2000)])
def test_the_work_for_one_subject_grows_with_its_photos_and_not_with_their_pairs(sittings):
    class CountingFace(Face):
        readings = 0

        @property
        def sitting(self):
            CountingFace.readings += 1
            return super().sitting

    photos = [("a", "either", sittings[number % len(sittings)]) for number in range(2000)]
    faces = faces_of(photos, CountingFace)
    pairs = comparisons.genuine_pairs(faces, 0).tolist()
    comparisons.choose_probes(faces, 0, 3)
    assert CountingFace.readings < 50 * len(faces)
    assert len({tuple(pair) for pair in pairs}) == (0 if sittings == ["May"] else comparisons.MAX_GENUINE_PER_SUBJECT)
    assert all(faces[probe].can_probe(faces[source]) for source, probe in pairs)
