from dataclasses import replace

import torch

from raymorph.families.snapshot import load_snapshot
from raymorph.storage.contents import FileContents
from raymorph.training.checkpoint import checkpoint_bytes, restore
from raymorph.training.vqgan_trainer import VqganTrainer
from tests import tiny

SETTINGS = replace(tiny.TINY.vqgan, width=16, codes=64, batch=8, patch=16, learning_rate=0.01, precision="float32")
CPU = torch.device("cpu")
FACES = tiny.stream((255 * tiny.images(64)).byte().numpy())


def trained(steps, until, trainer=None, start=0):
    """A trainer that has run from `start` to `until` of a schedule of `steps`, and its last losses."""
    trainer = trainer or VqganTrainer(SETTINGS, [], steps, CPU)
    for step in range(start, until):
        losses = trainer.step(step, trainer.batches(FACES))
    return trainer, losses


def test_what_it_learns_on_patches_holds_for_unseen_whole_pictures_with_most_codes_in_use(tmp_path):
    trainer, losses = trained(steps=120, until=120)
    assert set(losses) == {"pixel", "commitment", "adversarial", "critic"}
    snapshot = load_snapshot(FileContents(tmp_path / "model", trainer.snapshot({})))
    vq = snapshot.generator
    unseen = tiny.images(8, seed=1)
    codes = vq.quantise(vq.encode(unseen))
    assert (snapshot.family.title, codes.shape) == ("VQGAN", (8, 4, 8, 8))
    assert (vq.decode(codes) - unseen).square().mean() < 0.3 * unseen.var()
    assert 48 < len(codes.movedim(1, -1).flatten(0, 2).unique(dim=0)) <= 64


def test_a_resumed_training_ends_where_an_unbroken_one_does(tmp_path):
    resumed = VqganTrainer(SETTINGS, [], 6, CPU)
    interrupted, _ = trained(steps=6, until=4)
    steps_done = restore(resumed, FileContents(tmp_path / "checkpoint", checkpoint_bytes(interrupted, 4)))
    trained(steps=6, until=6, trainer=resumed, start=steps_done)
    unbroken, _ = trained(steps=6, until=6)
    torch.testing.assert_close(resumed.networks.state_dict(), unbroken.networks.state_dict(), rtol=0, atol=0)
