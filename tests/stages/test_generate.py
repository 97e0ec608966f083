import os
from dataclasses import replace
from functools import partial

import pytest
import torch

from raymorph import png
from raymorph.errors import UserError
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate, set_up
from raymorph.stages.shards import run_shards
from raymorph.workspace.tables import LATENTS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace
from tests.tiny import TINY, contents, table


def test_each_pair_has_one_morph_that_says_it_is_one(finished):
    morphs, faces = table(finished, "morphs"), {face["face_id"]: face for face in table(finished, "faces")}
    ends = [(row["face_a"], row["face_b"]) for row in table(finished, "pairs")]
    assert [(morph["face_a"], morph["face_b"]) for morph in morphs] == ends
    assert len({morph["morph_id"] for morph in morphs}) == 15
    assert table(finished, "failures") == []
    for morph in morphs:
        assert (morph["method"], morph["pair_set"], morph["split"]) == ("wali", "similar", "test")
        assert [morph[f"subject_{side}"] for side in "ab"] == [faces[morph[f"face_{side}"]]["subject"] for side in "ab"]
        image = png.open_png(morph["image"])
        assert (image.size, image.text["morph_id"]) == ((32, 32), morph["morph_id"])
        assert "face morph" in image.text["Description"]


def test_phase_1_ran_once_a_face_and_each_morph_comes_from_its_own_two(finished):
    workspace = Workspace.open(finished)
    morphs, latents = table(finished, "morphs"), table(finished, "latents")
    assert sorted(row["face_id"] for row in latents) == sorted(
        {m[side] for m in morphs for side in ("face_a", "face_b")}
    )
    method = set_up(workspace, TINY.generate)[0].method()
    device = next(method.generator.decode.parameters()).device
    a, b = (
        method.invert(png.decode(workspace.images(workspace.faces_by_id([m[side] for m in morphs]))).to(device))
        for side in ("face_a", "face_b")
    )
    distances = torch.cdist(method.morph(a, b).flatten(1).cpu(), png.decode(m["image"] for m in morphs).flatten(1))
    assert distances.argmin(1).tolist() == list(range(15))


def test_a_rerun_makes_only_the_missing_shard(workspace):
    before = contents(workspace)
    assert "nothing was missing" in generate(workspace, replace(TINY.generate, batch=2)).summary
    *kept, lost = sorted((workspace / "morphs").iterdir())
    written = [path.stat().st_mtime_ns for path in kept]
    lost.unlink()
    with pytest.raises(UserError, match="no finished morphs"):
        evaluate(workspace)
    generate(workspace, TINY.generate)
    after = contents(workspace)
    assert after.items() <= before.items()
    assert sorted(name.split("/")[0] for name in before.keys() - after.keys()) == ["detections", "morph_embeddings"]
    assert [path.stat().st_mtime_ns for path in kept] == written


def test_a_pair_that_diverges_is_a_recorded_failure_in_a_run_of_its_own(workspace):
    part = next((workspace / "latents").iterdir())
    broken, *rest = read_table(part).to_pylist()
    part.write_bytes(parquet_bytes(LATENTS, [broken | {"latent": [float("nan")] * 16}, *rest]))
    generate(workspace, replace(TINY.generate, morph_passes=1))
    morphs, failures = table(workspace, "morphs"), table(workspace, "failures")
    doomed = [row for row in table(workspace, "pairs") if broken["face_id"] in row.values()]
    assert [(row["face_a"], row["face_b"]) for row in failures] == [(row["face_a"], row["face_b"]) for row in doomed]
    assert len({row["morph_id"] for row in morphs + failures}) == len(morphs + failures) == 30
    assert len({row["run"] for row in morphs}) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairs": "simlar"}, 'did you mean "similar"'),
        ({"model": "other"}, 'no model "other"'),
        ({"systems": ()}, "at least one"),
    ],
)
def test_unknown_names_are_explained(workspace, changes, message):
    with pytest.raises(UserError, match=message):
        generate(workspace, replace(TINY.generate, **changes))


def test_a_worker_that_dies_ends_the_stage_instead_of_hanging(ray_cluster):
    with pytest.raises(UserError, match="a worker died"):
        run_shards(partial(lambda: lambda shard: os._exit(1)), [[1]], "Dying", "item")
