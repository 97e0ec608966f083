from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from raymorph.morphing.benchmark import GROUP_SIZE, Timing, matmul_share, pairs_for, time_paper
from raymorph.morphing.choice import chosen_methods
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.presets import PRESETS
from raymorph.storage import png
from raymorph.views import MASTER, TIGHT, cut
from tests import tiny

MASTERS = tiny.images(6, 48).double()


def make(optimiser, passes=12, pull=0, whiten=False):
    systems = [(tiny.system(1).double(), 1.0), (tiny.system(2, "euclidean", 0.5).double(), 3.0)]
    search = Search(optimiser=optimiser, face_passes=passes, morph_passes=passes, pixel_weight=7, precision="float64")
    return TwoPhase(tiny.generator().to(torch.float64), systems, replace(search, pull=pull, whiten=whiten))


def test_the_paper_preset_has_the_papers_optimiser():
    (choice,) = chosen_methods(PRESETS["paper"].generate)
    as_written = {"optimiser": "paper", "face_passes": 150, "morph_passes": 150, "precision": "float32", "pull": 0}
    assert choice.recipes("flat") == [as_written | {"pixel_weight": 300}]


def test_the_batched_paper_optimiser_is_section_3_4_done_one_pair_at_a_time():
    morpher = make("paper")
    decode, (first, second) = morpher.generator.decode, morpher.systems

    def adam(start, loss):
        latent = start.clone().requires_grad_()
        optimiser = torch.optim.Adam([latent], lr=0.05)
        for _ in range(12):
            optimiser.zero_grad()
            loss(decode(latent)).backward()
            optimiser.step()
        return latent.detach()

    def identity(image, y1, y2):  # The second system's weight is 3 over its spread, 0.5² / 2.
        return ((first(image, TIGHT) - y1) ** 2).sum() + 24 * ((second(image, TIGHT) - y2) ** 2).sum()

    def invert(master):
        x, ys = cut(master, MASTER, TIGHT, 32), (first(master, MASTER), second(master, MASTER))
        return adam(
            morpher.generator.encode(x), lambda image: 7 * ((image - x) ** 2).mean() + identity(image, *ys)
        ), *ys

    def morph(a, b):
        (za, a1, a2), (zb, b1, b2) = invert(MASTERS[a][None]), invert(MASTERS[b][None])
        return decode(adam((za + zb) / 2, lambda image: identity(image, (a1 + b1) / (a1 + b1).norm(), (a2 + b2) / 2)))

    faces = morpher.invert(MASTERS)
    torch.testing.assert_close(morpher.morph(faces[:3], faces[3:]), torch.cat([morph(a, a + 3) for a in range(3)]))


@pytest.mark.parametrize(("optimiser", "whiten"), [("fast", True), ("fast", False), ("paper", False)])
def test_a_morph_does_not_depend_on_what_shares_its_batch(optimiser, whiten):
    morpher = make(optimiser, passes=20, pull=400, whiten=whiten)
    faces = morpher.invert(MASTERS)
    together = morpher.morph(faces[:3], faces[3:])
    for a in range(3):
        alone = morpher.morph(morpher.invert(MASTERS[a][None]), morpher.invert(MASTERS[a + 3][None]))
        torch.testing.assert_close(alone[0], together[a], rtol=0, atol=1e-7)


@pytest.mark.parametrize("whiten", [True, False])
def test_phase_2_moves_towards_the_worst_case(whiten):
    morpher = make("fast", passes=30, whiten=whiten)
    faces = morpher.invert(MASTERS)
    a, b = faces[:3], faces[3:]
    targets = morpher.worst_cases(a.embeddings, b.embeddings)
    assert (
        morpher.loss(morpher.morph(a, b), targets) < morpher.loss(morpher.with_at_most(0).morph(a, b), targets)
    ).all()


def test_the_pull_keeps_the_picture_nearer_its_start():
    faces = make("fast").invert(MASTERS)
    start, free, held = (make("fast", *given).morph(faces[:3], faces[3:]) for given in ((0, 0), (30, 0), (30, 4000)))
    assert 0 < (held - start).norm() < (free - start).norm()


def test_a_face_blended_with_itself_is_finite():
    morpher = make("fast")
    faces = morpher.invert(MASTERS)
    assert morpher.morph(faces, faces).isfinite().all()


def test_the_search_never_reads_a_value_back_from_its_device(monkeypatch):
    monkeypatch.setattr("raymorph.compute.frozen.computing_in", lambda *_: nullcontext())
    morpher, meta = make("fast", passes=3, pull=10, whiten=True), torch.device("meta")  # It holds no values.
    for network in (morpher.search_decode, *morpher.search_systems, morpher.generator, *morpher.systems):
        network.to(meta)
    morpher.whitening = morpher.whitening.to(meta)
    faces = morpher.invert(MASTERS.to(meta))
    assert morpher.morph(faces[:3], faces[3:]).shape == (3, 3, 32, 32)


def test_the_share_of_the_matrix_multiply_rate_counts_fused_work_in_both_directions(monkeypatch):
    monkeypatch.setattr("raymorph.morphing.benchmark.matmul_rate", lambda *_: 1e9)
    decoder = 12 * 128 + 4 * (8**2 * 8 * 8 + 16**2 * 8 * 6 + 32**2 * 6 * 4) + 9 * 32**2 * 4 * 3
    system = 3 * 16 * 32 * (32 + 16) + 4**2 * 6 * 3 * 16 + 96 * 10  # The first term is its crop.
    share = matmul_share(make("fast", passes=10), Timing([], face_seconds=1, morph_seconds=0.4), MASTERS)
    assert share == pytest.approx(4 * (decoder + 2 * system) * (10 + 1) * 2 / 1e9)


@pytest.mark.parametrize("faces", [40, 120])
def test_the_benchmark_puts_each_face_in_twenty_different_pairs(faces):
    assert len(set(pairs_for(faces))) == 10 * faces
    assert torch.tensor(pairs_for(faces)).flatten().bincount().tolist() == [20] * faces
    assert Timing([], face_seconds=1, morph_seconds=0.4).rate(20) == pytest.approx(2)
    assert Timing([], face_seconds=1, morph_seconds=0.5).rate(1) == pytest.approx(0.4)


def test_the_baseline_spends_450_single_passes_on_a_pair():
    morpher, batches = make("paper"), []
    morpher = morpher.with_passes(150, 150)
    morpher.generator.decode.register_forward_hook(lambda _, inputs, out: batches.append((len(out), out.requires_grad)))
    timed = time_paper(morpher, tiny.images(2 * GROUP_SIZE).double(), pairs_for(2 * GROUP_SIZE)[:1])
    assert batches == [(1, True)] * 450 + [(1, False)]
    assert png.decode(timed.morphs).shape == (1, 3, 32, 32)
