from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from raymorph.morphing.choice import chosen_methods
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.presets import PRESETS
from raymorph.views import MASTER, TIGHT, cut
from tests import tiny

MASTERS = tiny.images(6, 48).double()


def two_phase_morpher(optimiser, passes=12, pull=0, whiten=False):
    systems = [(tiny.system(1).double(), 1.0), (tiny.system(2, "euclidean", 0.5).double(), 3.0)]
    search = Search(optimiser=optimiser, face_passes=passes, morph_passes=passes, pixel_weight=7, precision="float64")
    return TwoPhase(tiny.generator().to(torch.float64), systems, replace(search, pull=pull, whiten=whiten))


def test_the_paper_preset_has_the_papers_optimiser():
    (choice,) = chosen_methods(PRESETS["paper"].generate)
    as_written = {"optimiser": "paper", "face_passes": 150, "morph_passes": 150, "precision": "float32", "pull": 0}
    assert choice.recipes("flat") == [as_written | {"pixel_weight": 300}]


def test_the_batched_paper_optimiser_is_section_3_4_done_one_pair_at_a_time():
    morpher = two_phase_morpher("paper")
    decode = morpher.generator.decode
    first_system, second_system = morpher.systems

    def adam(start, loss):
        latent = start.clone().requires_grad_()
        optimiser = torch.optim.Adam([latent], lr=0.05)
        for _ in range(12):
            optimiser.zero_grad()
            loss(decode(latent)).backward()
            optimiser.step()
        return latent.detach()

    def identity(image, first_target, second_target):
        first_error = ((first_system(image, TIGHT) - first_target) ** 2).sum()
        second_error = ((second_system(image, TIGHT) - second_target) ** 2).sum()
        return first_error + 24 * second_error  # The second system's weight is 3 over its spread, 0.5² / 2.

    def invert(master):
        photo = cut(master, MASTER, TIGHT, 32)
        embeddings = (first_system(master, MASTER), second_system(master, MASTER))

        def loss(image):
            return 7 * ((image - photo) ** 2).mean() + identity(image, *embeddings)

        return adam(morpher.generator.encode(photo), loss), embeddings

    def morph(index_a, index_b):
        latent_a, (first_a, second_a) = invert(MASTERS[index_a][None])
        latent_b, (first_b, second_b) = invert(MASTERS[index_b][None])
        first_target = (first_a + first_b) / (first_a + first_b).norm()
        second_target = (second_a + second_b) / 2
        latent = adam((latent_a + latent_b) / 2, lambda image: identity(image, first_target, second_target))
        return decode(latent)

    faces = morpher.invert(MASTERS)
    batched = morpher.morph(faces[:3], faces[3:])
    torch.testing.assert_close(batched, torch.cat([morph(pair, pair + 3) for pair in range(3)]))


@pytest.mark.parametrize(("optimiser", "whiten"), [("fast", True), ("fast", False), ("paper", False)])
def test_a_morph_does_not_depend_on_what_shares_its_batch(optimiser, whiten):
    morpher = two_phase_morpher(optimiser, passes=20, pull=400, whiten=whiten)
    faces = morpher.invert(MASTERS)
    together = morpher.morph(faces[:3], faces[3:])
    for pair in range(3):
        alone = morpher.morph(morpher.invert(MASTERS[pair][None]), morpher.invert(MASTERS[pair + 3][None]))
        torch.testing.assert_close(alone[0], together[pair], rtol=0, atol=1e-7)


@pytest.mark.parametrize("whiten", [True, False])
def test_phase_2_moves_towards_the_worst_case(whiten):
    morpher = two_phase_morpher("fast", passes=30, whiten=whiten)
    faces = morpher.invert(MASTERS)
    a, b = faces[:3], faces[3:]
    targets = morpher.worst_cases(a.embeddings, b.embeddings)
    after = morpher.loss(morpher.morph(a, b), targets)
    before = morpher.loss(morpher.with_at_most(0).morph(a, b), targets)
    assert (after < before).all()


def test_the_pull_keeps_the_picture_nearer_its_start():
    faces = two_phase_morpher("fast").invert(MASTERS)
    start = two_phase_morpher("fast", passes=0, pull=0).morph(faces[:3], faces[3:])
    free = two_phase_morpher("fast", passes=30, pull=0).morph(faces[:3], faces[3:])
    held = two_phase_morpher("fast", passes=30, pull=4000).morph(faces[:3], faces[3:])
    assert 0 < (held - start).norm() < (free - start).norm()


def test_a_face_blended_with_itself_is_finite():
    morpher = two_phase_morpher("fast")
    faces = morpher.invert(MASTERS)
    assert morpher.morph(faces, faces).isfinite().all()


def test_the_search_never_reads_a_value_back_from_its_device(monkeypatch):
    monkeypatch.setattr("raymorph.compute.frozen.computing_in", lambda *_: nullcontext())
    morpher = two_phase_morpher("fast", passes=3, pull=10, whiten=True)
    meta = torch.device("meta")  # It holds no values.
    for network in (morpher.search_decode, *morpher.search_systems, morpher.generator, *morpher.systems):
        network.to(meta)
    morpher.whitening = morpher.whitening.to(meta)
    faces = morpher.invert(MASTERS.to(meta))
    assert morpher.morph(faces[:3], faces[3:]).shape == (3, 3, 32, 32)
