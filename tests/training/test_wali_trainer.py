import copy
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from raymorph.errors import UserError
from raymorph.presets import PRESETS
from raymorph.storage.contents import FileContents
from raymorph.training.batches import WaliBatches, bent, collage
from raymorph.training.checkpoint import checkpoint_bytes, restore
from raymorph.training.muon import orthogonalised
from raymorph.training.stream import epoch_members
from raymorph.training.wali_settings import Gamma, Train
from raymorph.training.wali_trainer import WaliTrainer
from raymorph.views import TIGHT
from tests import tiny

CPU = torch.device("cpu")
PAPER = Train(size=32, latent=8, widths=(8,), batch=4, critic_steps=2, finetune_share=0.5, precision="float32")


def trainer_and_batches(settings, steps=4, systems=None):
    batches = WaliBatches(tiny.stream((255 * tiny.images(10)).byte().numpy()), settings, CPU)
    return WaliTrainer(settings, systems or [(tiny.system(), 1.0)], steps, CPU), batches


def test_the_paper_preset_is_the_papers_schedule():
    paper = PRESETS["paper"].train
    assert (paper.size, paper.batch, paper.critic_steps, paper.optimiser) == (128, 32, 5, "adam")
    steps_an_epoch = 1600 // (32 * 5)
    trainer, _ = trainer_and_batches(replace(paper, size=32, widths=(4,)), paper.steps_for(1600))
    assert (trainer.baseline_steps, trainer.steps) == (400 * steps_an_epoch, 485 * steps_an_epoch)
    assert {trainer.learning_rate(step) for step in (0, trainer.steps - 1)} == {1e-4}


@pytest.mark.parametrize(("from_start", "early"), [(False, set()), (True, {"pixel", "ffl"})])
def test_the_baseline_stage_comes_before_the_five_losses(from_start, early):
    trainer, batches = trainer_and_batches(replace(PAPER, reconstruct_from_start=from_start))
    always = {"adversarial", "critic", "r_x", "r_z"}
    five = {"pixel", "ffl", "fr", "fr_morph", "fr_morph_alpha"}
    assert [set(trainer.step(step, batches)) - always for step in range(4)] == [early, early, five, five]
    update_counts = {}
    for name, optimiser in trainer.optimisers.items():
        first_parameter_state = next(iter(optimiser.state.values()))
        update_counts[name] = int(first_parameter_state["step"])
    assert update_counts == {"critic": 8, "generator": 4}


@torch.no_grad()
def test_the_fr_losses_are_those_of_algorithm_1_pair_by_pair():
    system = tiny.system()
    trainer, batches = trainer_and_batches(replace(PAPER, batch=8, fr_batch=4), systems=[(system, 2.0)])
    batch = batches[0]
    latents = trainer.encoder(batch.images)
    embeddings = system(batch.images, TIGHT)

    def angle(face, alpha):
        partner = (face + 1) % 4
        image = trainer.decoder((alpha * latents[face] + (1 - alpha) * latents[partner])[None])
        target = alpha * embeddings[face] + (1 - alpha) * embeddings[partner]
        return torch.acos(system(image, TIGHT)[0] @ target / target.norm()).item()

    _, _, losses = trainer.reconstruction_losses(batch, finetune=True)
    for name, alphas in (("fr", [1] * 4), ("fr_morph", [0.5] * 4), ("fr_morph_alpha", batch.alpha)):
        assert losses[name].item() == pytest.approx(
            2 * np.mean([angle(face, alphas[face]) for face in range(4)]), rel=1e-4
        )
    assert losses["pixel"].item() == pytest.approx(((trainer.decoder(latents) - batch.images) ** 2).mean().item())


def test_each_gamma_weights_its_own_loss():
    trainer, _ = trainer_and_batches(
        replace(PAPER, gamma=Gamma(pixel=1, ffl=2, fr=3, fr_morph=4, fr_morph_alpha=5, adversarial=6))
    )
    names = ["adversarial", "fr_morph_alpha", "fr_morph", "fr", "ffl", "pixel"]
    losses = {name: torch.tensor(10.0**power) for power, name in enumerate(names)}
    assert trainer.generator_loss(losses) == 123456


@pytest.mark.parametrize("sign", [1, -1])
def test_the_generator_descends_the_absolute_gap_whichever_its_sign(sign):
    trainer, batches = trainer_and_batches(replace(PAPER, critic_steps=1, learning_rate=1e-12))
    trainer.critic.joint[-1].weight.data *= sign
    twin = copy.deepcopy(trainer.networks)
    batch = batches[0]
    real = (batch.images, twin.encoder(batch.images))
    fake = (twin.decoder(batch.prior), batch.prior)
    gap = (twin.critic(*real).mean() - twin.critic(*fake).mean()).abs()
    gap.backward()
    assert trainer.step(0, batches)["adversarial"] == pytest.approx(gap.item(), rel=1e-4)
    expected = [parameter.grad for parameter in (*twin.encoder.parameters(), *twin.decoder.parameters())]
    torch.testing.assert_close([parameter.grad for parameter in trainer.generator_parameters], expected)


@torch.no_grad()
def test_every_other_latent_is_the_blend_of_its_images_bent_copies():
    trainer, batches = trainer_and_batches(replace(tiny.LONG, latent_noise=0, precision="float32"))
    batch = batches[0]
    encode = trainer.encoder
    latents, _, _ = trainer.reconstruction_losses(batch, finetune=False)
    torch.testing.assert_close(latents[::2], encode(batch.images[::2]))
    torch.testing.assert_close(latents[1::2], (encode(batch.bent[0]) + encode(batch.bent[1])) / 2)
    assert torch.cdist(batch.bent.mean(0).flatten(1), batch.images.flatten(1)).argmin(1).tolist() == [1, 3, 5, 7]


def test_bent_copies_move_equally_far_in_opposite_ways():
    dot = torch.zeros(1, 1, 16, 16)
    dot[..., 5, 8] = 1
    sideways = torch.tensor([1 / 8, 0]).view(1, 2, 1, 1).expand(1, 2, 6, 6)
    torch.testing.assert_close(bent(dot, sideways), torch.stack([dot.roll(-2, -1), dot.roll(2, -1)]))


def test_the_critic_sees_only_its_part_of_the_batch():
    trainer, batches = trainer_and_batches(replace(tiny.LONG, critic_steps=2))
    critic_sizes = set()
    encoder_sizes = []
    trainer.critic.register_forward_pre_hook(lambda _, inputs: critic_sizes.add(len(inputs[0])))
    trainer.encoder.register_forward_pre_hook(lambda _, inputs: encoder_sizes.append(len(inputs[0])))
    trainer.step(0, batches)
    assert critic_sizes == {4, 8}  # the mixtures; real and fake together
    assert encoder_sizes == [6, 12]  # for the critic alone, then for both; every other image has two bent copies


@pytest.mark.parametrize("settings", [tiny.TINY.train, tiny.LONG], ids=["flat", "grid"])
@pytest.mark.slow
def test_training_learns_to_reconstruct(settings):
    trainer, batches = trainer_and_batches(
        replace(settings, augment=0, collage=0, learning_rate=0.01, finetune_share=0), steps=60
    )
    pixel_losses = [trainer.step(step, batches)["pixel"] for step in range(60)]
    assert np.mean(pixel_losses[-5:]) < 0.5 * np.mean(pixel_losses[:5])


@pytest.mark.parametrize("settings", [PAPER, tiny.TINY.train, tiny.LONG], ids=["adam", "muon", "grid"])
def test_a_resumed_training_ends_exactly_where_an_unbroken_one_does(settings, tmp_path):
    unbroken, batches = trainer_and_batches(settings)
    resumed, fresh_batches = trainer_and_batches(settings)
    for step in range(4):
        unbroken.step(step, batches)
        if step == 1:
            (tmp_path / "checkpoint").write_bytes(checkpoint_bytes(unbroken, 2))
    steps_done = restore(resumed, FileContents.read(tmp_path / "checkpoint"))
    for step in range(steps_done, 4):
        resumed.step(step, fresh_batches)
    torch.testing.assert_close(resumed.networks.state_dict(), unbroken.networks.state_dict(), rtol=0, atol=0)


def test_divergence_is_an_error_and_is_never_checkpointed():
    trainer, batches = trainer_and_batches(PAPER)
    trainer.decoder.layers[-1].weight.data.fill_(torch.nan)
    with pytest.raises(UserError, match="diverged at step 1"):
        trainer.step(0, batches)
    with pytest.raises(UserError, match="diverged"):
        checkpoint_bytes(trainer, 1)


def test_an_epoch_shows_every_image_once():
    numbered = np.arange(10, dtype=np.uint8).reshape(-1, 1, 1, 1)
    batches = WaliBatches(tiny.stream(numbered), PAPER, CPU)
    shown = [round(255 * value) for number in range(5) for value in batches[number].images.flatten().tolist()]
    assert sorted(shown[:10]) == sorted(shown[10:]) == list(range(10))
    assert shown[:10] != shown[10:]


def test_no_reading_thread_outlives_its_window():
    readers = []

    def load(faces):
        readers.append(threading.current_thread())
        return np.zeros((len(faces), 1))

    stream = tiny.stream(np.zeros((4, 1)))
    stream.load = load
    stream.take(0, 4)
    readers[0].join(10)
    assert not readers[0].is_alive()


def test_a_collage_takes_the_marked_region_from_the_next_face():
    faces = torch.arange(4.0).view(4, 1, 1, 1).expand(4, 3, 8, 8)
    left_half = torch.tensor([[10.0, -10.0]] * 2).expand(4, 1, 2, 2)
    assert collage(faces, left_half)[:, 0, 4, [0, 7]].round().tolist() == [[1, 0], [2, 1], [3, 2], [0, 3]]


def test_balance_repeats_a_small_collection_by_the_root_of_its_shortfall():
    collections = ["large"] * 18 + ["small"] * 2
    assert np.bincount(epoch_members(collections, balance=True)).tolist() == [1] * 18 + [3, 3]
    assert epoch_members(collections, balance=False).tolist() == list(range(20))


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)).double()
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalised(matrix) @ vh.T
    torch.testing.assert_close(core, core.diag().diag())
    assert ((core.diag() - 1).abs() < 0.35).all()


@pytest.mark.parametrize("shape", [(32, 40), (32, 128)])
def test_muon_in_float32_applies_its_polynomial_to_singular_values_of_any_size(shape):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).double()
    u, _, vh = torch.linalg.svd(noise, full_matrices=False)
    values = torch.nn.functional.normalize(torch.logspace(0, -6, 32).double(), dim=0)
    matrix = (u * values @ vh).float()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalised(matrix).double(), u * values @ vh, rtol=0, atol=2e-3)
