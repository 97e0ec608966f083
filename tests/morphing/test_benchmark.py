import pytest
import torch

from raymorph.morphing.benchmark import GROUP_SIZE, Timing, matmul_share, pairs_for, time_paper
from raymorph.storage import png
from tests import tiny
from tests.morphing.test_two_phase import MASTERS, two_phase_morpher


def test_the_share_of_the_matrix_multiply_rate_counts_fused_work_in_both_directions(monkeypatch):
    monkeypatch.setattr("raymorph.morphing.benchmark.matmul_rate", lambda *_: 1e9)
    decoder_work = 12 * 128 + 4 * (8**2 * 8 * 8 + 16**2 * 8 * 6 + 32**2 * 6 * 4) + 9 * 32**2 * 4 * 3
    system_work = 3 * 16 * 32 * (32 + 16) + 4**2 * 6 * 3 * 16 + 96 * 10  # The first term is its crop.
    share = matmul_share(two_phase_morpher("fast", passes=10), Timing([], face_seconds=1, morph_seconds=0.4), MASTERS)
    assert share == pytest.approx(4 * (decoder_work + 2 * system_work) * (10 + 1) * 2 / 1e9)


@pytest.mark.parametrize("faces", [40, 120])
def test_the_benchmark_puts_each_face_in_twenty_different_pairs(faces):
    assert len(set(pairs_for(faces))) == 10 * faces
    assert torch.tensor(pairs_for(faces)).flatten().bincount().tolist() == [20] * faces
    assert Timing([], face_seconds=1, morph_seconds=0.4).rate(20) == pytest.approx(2)
    assert Timing([], face_seconds=1, morph_seconds=0.5).rate(1) == pytest.approx(0.4)


def test_the_baseline_spends_450_single_passes_on_a_pair():
    morpher = two_phase_morpher("paper").with_passes(150, 150)
    batches = []

    def record_batch(_decoder, _inputs, images):
        batches.append((len(images), images.requires_grad))

    morpher.generator.decode.register_forward_hook(record_batch)
    timing = time_paper(morpher, tiny.images(2 * GROUP_SIZE).double(), pairs_for(2 * GROUP_SIZE)[:1])
    assert batches == [(1, True)] * 450 + [(1, False)]
    assert png.decode(timing.morphs).shape == (1, 3, 32, 32)
