"""A GPU must give the CPU's results. These need nothing but PyTorch."""

from dataclasses import replace

import pytest
import torch

from raymorph.compute.cuda_graphs import CudaGraphed
from raymorph.compute.hardware import tune_process
from raymorph.morphing.method import Recipe
from raymorph.morphing.morcode_plus import MorCodePlus
from raymorph.morphing.two_phase import TwoPhase
from raymorph.training.batches import Batches
from raymorph.training.vqgan_trainer import VqganTrainer
from raymorph.training.wali_trainer import WaliTrainer
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def morph_losses(device, optimiser, precision, passes):
    tune_process()
    recipe = Recipe(optimiser=optimiser, face_passes=passes, morph_passes=passes, pixel_weight=1, precision=precision)
    recipe = replace(recipe, whiten=optimiser == "fast")
    method = TwoPhase(tiny.generator().to(torch.device(device)), [(tiny.system().to(device), 1)], recipe)
    faces = method.invert(tiny.images(8).to(device))
    a, b = faces[:4], faces[4:]
    return method.loss(method.morph(a, b), method.worst_cases(a.embeddings, b.embeddings)).cpu()


@pytest.mark.parametrize("optimiser", ["paper", "fast"])
def test_morphs_in_float32(optimiser):
    on_gpu, on_cpu = (morph_losses(device, optimiser, "float32", 3) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0.01, atol=1e-4)


def test_a_recorded_search_gives_new_batches_of_any_size_what_the_eager_one_does():
    recipe = Recipe(morph_passes=3, pull=10, whiten=True)
    method = TwoPhase(tiny.generator().to(torch.device("cuda")), [(tiny.system().cuda(), 1)], recipe)
    for seed, count in enumerate((4, 4, 2, 6)):
        faces = method.invert(tiny.images(count, seed=seed).cuda())
        given = faces.latents, faces.embeddings[0].roll(1, 0)
        search = method._on_device(method._approach, 3, faces.latents)
        torch.testing.assert_close(search(*given), method._approach(*given), rtol=0.01, atol=0.01)
        assert search.replay is not None


def test_a_function_that_waits_for_the_device_runs_unrecorded():
    replayed = CudaGraphed(lambda rows: rows * rows[0].item())
    assert [replayed(torch.full((1,), value, device="cuda")).item() for value in (2.0, 3.0)] == [4, 9]


def test_morcode_plus():
    def morphs(device):
        outlines = 0.1 + 0.8 * torch.rand(4, 136, generator=torch.Generator().manual_seed(0)).to(device)
        recipe, masters = Recipe(morph_passes=2, plus_pull=40, jitter=0.02), tiny.images(4).to(device)
        method = MorCodePlus(tiny.vqgan().to(device), [(tiny.system().to(device), 1)], recipe, lambda _: outlines)
        faces = replace(method.invert(masters), masters=masters)
        return method.morph(faces[:2], faces[2:]).cpu()

    tune_process()
    assert (morphs("cuda") - morphs("cpu")).abs().mean() < 1e-3


def test_a_vqgans_training_step():
    def losses(device):
        trainer = VqganTrainer(
            replace(tiny.TINY.vqgan, precision="float32", adversarial_share=1), 1, torch.device(device)
        )
        return trainer.step(0, trainer.batches(tiny.stream((255 * tiny.images(8)).byte().numpy())))

    tune_process()
    assert losses("cuda") == pytest.approx(losses("cpu"), rel=0.01, abs=0.005)


def test_morphs_in_bfloat16():
    assert (
        morph_losses("cuda", "fast", "bfloat16", 30).mean() < 1.25 * morph_losses("cpu", "fast", "float32", 30).mean()
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bfloat16", 0.1)])
@pytest.mark.parametrize("recipe", [tiny.TINY.train, tiny.LONG], ids=["flat", "grid"])
def test_a_training_step(recipe, precision, tolerance):
    def losses(device, precision):
        settings = replace(recipe, precision=precision, finetune_share=1)
        batches = Batches(tiny.stream((255 * tiny.images(8)).byte().numpy()), settings, torch.device(device))
        return WaliTrainer(settings, [(tiny.system(), 1)], 1, torch.device(device)).step(0, batches)

    tune_process()
    assert losses("cuda", precision) == pytest.approx(losses("cpu", "float32"), rel=tolerance, abs=tolerance / 2)
