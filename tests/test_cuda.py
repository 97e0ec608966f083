"""A GPU must give the CPU's results. These tests need nothing but PyTorch."""

from dataclasses import replace

import pytest
import torch

from raymorph.compute.cuda_graphs import CudaGraphed
from raymorph.compute.hardware import tune_process
from raymorph.morphing.method import Parts
from raymorph.morphing.methods.morcode_plus import MorCodePlusMorpher
from raymorph.morphing.two_phase import Search, TwoPhase
from raymorph.training.vqgan_trainer import VqganTrainer
from raymorph.training.wali_trainer import WaliTrainer
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def tuned_as_a_worker_is():
    tune_process()


def two_phase_on(device, search):
    return TwoPhase(tiny.generator().to(torch.device(device)), [(tiny.system().to(device), 1)], search)


def morph_losses(device, optimiser, precision, passes):
    search = Search(optimiser=optimiser, face_passes=passes, morph_passes=passes, pixel_weight=1, precision=precision)
    morpher = two_phase_on(device, replace(search, whiten=optimiser == "fast"))
    faces = morpher.invert(tiny.images(8).to(device))
    a, b = faces[:4], faces[4:]
    return morpher.loss(morpher.morph(a, b), morpher.worst_cases(a.embeddings, b.embeddings)).cpu()


def first_losses(trainer):
    return trainer.step(0, trainer.batches(tiny.stream((255 * tiny.images(8)).byte().numpy())))


@pytest.mark.parametrize("optimiser", ["paper", "fast"])
def test_morphs_in_float32(optimiser):
    on_gpu = morph_losses("cuda", optimiser, "float32", 3)
    on_cpu = morph_losses("cpu", optimiser, "float32", 3)
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0.01, atol=1e-4)


def test_morphs_in_bfloat16():
    on_gpu = morph_losses("cuda", "fast", "bfloat16", 30)
    on_cpu = morph_losses("cpu", "fast", "float32", 30)
    assert on_gpu.mean() < 1.25 * on_cpu.mean()


def test_a_recorded_search_gives_new_batches_of_any_size_what_the_eager_one_does():
    morpher = two_phase_on("cuda", Search(morph_passes=3, pull=10, whiten=True))
    for seed, count in enumerate((4, 4, 2, 6)):
        faces = morpher.invert(tiny.images(count, seed=seed).cuda())
        inputs = faces.latents, faces.embeddings[0].roll(1, 0)
        graphed = morpher._graphed(morpher._approach_targets, 3, faces.latents)
        torch.testing.assert_close(graphed(*inputs), morpher._approach_targets(*inputs), rtol=0.01, atol=0.01)
        assert graphed.replay is not None


def test_a_function_that_waits_for_the_device_runs_unrecorded():
    graphed = CudaGraphed(lambda rows: rows * rows[0].item())
    assert [graphed(torch.full((1,), value, device="cuda")).item() for value in (2.0, 3.0)] == [4, 9]


def test_morcode_plus():
    def morphs(device):
        outlines = 0.1 + 0.8 * torch.rand(4, 136, generator=torch.Generator().manual_seed(0)).to(device)
        parts = Parts(
            generator=tiny.vqgan().to(device), systems=[(tiny.system().to(device), 1)], find_outlines=lambda _: outlines
        )
        morpher = MorCodePlusMorpher({"morph_passes": 2, "plus_pull": 40, "jitter": 0.02}, parts)
        faces = morpher.invert_with_photos(tiny.images(4).to(device))
        return morpher.morph(faces[:2], faces[2:]).cpu()

    assert (morphs("cuda") - morphs("cpu")).abs().mean() < 1e-3


def test_a_vqgans_training_step():
    settings = replace(tiny.TINY.vqgan, precision="float32", adversarial_share=1)
    on_gpu = first_losses(VqganTrainer(settings, [], 1, torch.device("cuda")))
    on_cpu = first_losses(VqganTrainer(settings, [], 1, torch.device("cpu")))
    assert on_gpu == pytest.approx(on_cpu, rel=0.01, abs=0.005)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bfloat16", 0.1)])
@pytest.mark.parametrize("settings", [tiny.TINY.train, tiny.LONG], ids=["flat", "grid"])
def test_a_walis_training_step(settings, precision, tolerance):
    def losses(device, precision):
        finetuning = replace(settings, precision=precision, finetune_share=1)
        return first_losses(WaliTrainer(finetuning, [(tiny.system(), 1)], 1, torch.device(device)))

    assert losses("cuda", precision) == pytest.approx(losses("cpu", "float32"), rel=tolerance, abs=tolerance / 2)
