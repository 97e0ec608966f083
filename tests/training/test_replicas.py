import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as processes

from raymorph.training.batches import WaliBatches
from raymorph.training.replicas import ALONE, Replicas
from raymorph.training.stream import Stream, assign_to_workers
from raymorph.training.vqgan_trainer import VqganTrainer
from raymorph.training.wali_settings import Train
from raymorph.training.wali_trainer import WaliTrainer
from tests import tiny

CPU = torch.device("cpu")
BASE = Train(
    size=32, latent=8, widths=(8,), critic_steps=1, finetune_share=1, precision="float32", augment=1, collage=0.5
)
CASES = [replace(BASE, batch=8, seed=seed) for seed in range(12)]
CASES += [replace(BASE, batch=12, fr_batch=8), replace(BASE, batch=12, critic_batch=8, latent=16, grid=4, bend=0.03)]


def outcome(settings, replicas):
    """The gradients of both updates of a step, each worker's own gap, and the weights after two more."""
    images = (255 * tiny.images(settings.batch, seed=settings.seed)).byte().numpy()[replicas.rows(settings.batch)]
    batches = WaliBatches(SimpleNamespace(take=lambda *_: images), settings, CPU, replicas)
    trainer = WaliTrainer(settings, [(tiny.system(), 1.0)], 3, CPU, replicas)
    gradients = []
    gaps = []

    def record_gradients(optimiser, *_):
        gradients.append([parameter.grad for parameter in optimiser.param_groups[0]["params"]])

    for optimiser in trainer.optimisers.values():
        optimiser.register_step_pre_hook(record_gradients)
    compute_gap = trainer._gap

    def record_gap(real, fake):
        gaps.append(compute_gap(real, fake))
        return gaps[-1]

    trainer._gap = record_gap
    losses = [trainer.step(step, batches) for step in range(3)]
    return {
        "gradients": gradients[:2],
        "gap": gaps[1].item(),
        "losses": losses[0],
        "weights": trainer.networks.state_dict(),
    }


def vqgan_outcome(replicas):
    """The weights and codes after steps with and without the critic."""
    settings = replace(tiny.TINY.vqgan, batch=12, patch=16, precision="float32", learning_rate=1e-5)
    images = (255 * tiny.images(12)).byte().numpy()[replicas.rows(12)]
    trainer = VqganTrainer(settings, [], 4, CPU, replicas)
    losses = [trainer.step(step, trainer.batches(SimpleNamespace(take=lambda *_: images))) for step in range(4)]
    return losses[-1], trainer.networks.state_dict()


def worker(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    torch.save([outcome(settings, Replicas(rank, 2)) for settings in CASES], folder / str(rank))
    torch.save(vqgan_outcome(Replicas(rank, 2)), folder / f"vqgan{rank}")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    processes.spawn(worker, (folder,), nprocs=2)
    return folder


@pytest.fixture(scope="module")
def two_workers(folder):
    return list(zip(*(torch.load(folder / str(rank)) for rank in (0, 1)), strict=True))


@pytest.mark.slow
def test_two_workers_on_half_batches_have_the_gradients_of_one_on_the_whole(two_workers):
    assert any(first["gap"] * second["gap"] < 0 for first, second in two_workers)  # where |gap| of a half would err
    for settings, (first, _) in zip(CASES, two_workers, strict=True):
        whole = outcome(settings, ALONE)
        torch.testing.assert_close(first["gradients"], whole["gradients"], rtol=1e-3, atol=2e-5)
        assert first["losses"] == pytest.approx(whole["losses"], rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_replicas_stay_identical(two_workers):
    for first, second in two_workers:
        torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)


@pytest.mark.slow
def test_two_workers_train_the_vqgan_that_one_does(folder):
    (losses, first), (_, second) = (torch.load(folder / f"vqgan{rank}") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    expected, whole = vqgan_outcome(ALONE)
    assert losses == pytest.approx(expected, rel=1e-3)
    torch.testing.assert_close(first, whole, rtol=0, atol=1e-4)


def test_workers_share_each_collection_evenly_in_runs_of_storage():
    collections = ["a"] * 9 + ["b"] * 3 + ["c"]
    parts = [*"313131222", *"444", "5"]
    assert assign_to_workers(collections, parts, 3).tolist() == [2, 0, 2, 0, 2, 0, 1, 1, 1, 0, 1, 2, 0]


def test_a_stream_holds_a_window_shows_each_face_once_an_epoch_and_starts_anywhere():
    members = np.arange(0, 2000, 2)
    parts = [str(face // 100) for face in range(2000)]
    loads = []

    def load(faces):
        loads.append(len(faces))
        return faces

    def stream():
        return Stream(load, members, parts, window=256, seed=0)

    shown = stream().take(0, 2000)
    assert sorted(shown[:1000]) == sorted(shown[1000:]) == members.tolist()
    assert set(shown[:200]) != set(shown[1000:1200])
    assert max(loads) <= 256
    assert sum(loads) <= 2000 + 256
    assert stream().take(1700, 100).tolist() == shown[1700:1800].tolist()
