import re
from collections import Counter
from dataclasses import replace

import pytest
import torch

from raymorph.errors import UserError
from raymorph.morphing.methods import METHODS
from raymorph.stages.cluster.attempts import Attempt
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import latents_key, set_up, set_up_again
from raymorph.stages.generate.workers import InversionWorker
from raymorph.stages.pairs import pairs
from raymorph.stages.verify import verify
from raymorph.storage import png
from raymorph.workspace.tables import LATENTS, parquet_bytes, read_table
from raymorph.workspace.workspace import Workspace
from tests.tiny import TINY, contents, table


def only_setup_and_run(workspace):
    (setup_and_run,) = set_up(workspace, TINY.generate)
    return setup_and_run


def test_each_pair_has_one_morph_that_says_it_is_one(finished):
    morphs = table(finished, "morphs")
    faces = {face["face_id"]: face for face in table(finished, "faces")}
    paired_faces = [(row["face_a"], row["face_b"]) for row in table(finished, "pairs")]
    assert [(morph["face_a"], morph["face_b"]) for morph in morphs] == paired_faces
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
    morphs = table(finished, "morphs")
    latents = table(finished, "latents")
    morphed_faces = {morph[side] for morph in morphs for side in ("face_a", "face_b")}
    assert sorted(row["face_id"] for row in latents) == sorted(morphed_faces)
    setup, _ = only_setup_and_run(workspace)
    morpher = setup.morpher()
    device = next(morpher.generator.decode.parameters()).device

    def invert(side):
        faces = workspace.faces_by_id([morph[side] for morph in morphs])
        return morpher.invert(png.decode(workspace.images(faces)).to(device))

    remade = morpher.morph(invert("face_a"), invert("face_b"))
    stored = png.decode(morph["image"] for morph in morphs)
    distances = torch.cdist(remade.flatten(1).cpu(), stored.flatten(1))
    assert distances.argmin(1).tolist() == list(range(15))


def test_a_rerun_makes_only_the_missing_shard(workspace):
    before = contents(workspace)
    assert "nothing was missing" in generate(workspace, replace(TINY.generate, batch=2)).summary
    *kept, lost = sorted((workspace / "morphs").iterdir())
    write_times = [path.stat().st_mtime_ns for path in kept]
    lost.unlink()
    with pytest.raises(UserError, match=f"{lost.name} is missing"):
        evaluate(workspace)
    generate(workspace, TINY.generate)
    after = contents(workspace)
    assert after.items() <= before.items()
    assert sorted(name.split("/")[0] for name in before.keys() - after.keys()) == ["detections", "morph_embeddings"]
    assert [path.stat().st_mtime_ns for path in kept] == write_times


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


def test_failures_are_made_on_request_beside_the_morphs_that_were_there(workspace):
    part = next((workspace / "latents").iterdir())
    broken, *rest = read_table(part).to_pylist()  # Release 0.4.0 stored a latent that had diverged.
    part.write_bytes(parquet_bytes(LATENTS, [broken | {"latent": [float("nan")] * 16}, *rest]))
    settings = replace(TINY.generate, morph_passes=1)
    assert "--retry-failures" in generate(workspace, settings).summary
    morphs = table(workspace, "morphs")
    failures = table(workspace, "failures")
    assert len(morphs + failures) == len({row["morph_id"] for row in morphs + failures}) == 30
    broken_pairs = [row for row in table(workspace, "pairs") if broken["face_id"] in row.values()]
    assert [(row["face_a"], row["face_b"]) for row in failures] == [
        (row["face_a"], row["face_b"]) for row in broken_pairs
    ]

    for record in workspace.glob(f"failures/{failures[0]['run']}-*"):
        record.unlink()  # as if a worker had died between its two writes
    generate(workspace, settings)
    assert table(workspace, "failures") == failures

    generate(workspace, replace(settings, retry_failures=True))
    after = table(workspace, "morphs")
    assert (len(after), table(workspace, "failures")) == (30, [])
    assert all(row in after for row in morphs)
    verify(workspace)


def test_a_face_whose_latent_diverges_is_a_failure_and_is_not_stored(workspace, monkeypatch):
    opened = Workspace.open(workspace)
    setup, _ = only_setup_and_run(opened)
    inverter = InversionWorker(setup, "key")
    invert = inverter.morpher.invert

    def first_diverges(masters):
        inverted = invert(masters)
        inverted.latents[0] = torch.nan
        return inverted

    monkeypatch.setattr(inverter.morpher, "invert", first_diverges)
    faces = opened.faces()[:3]
    assert inverter(faces, Attempt(Counter(), lambda _: None)) == {faces[0].face_id: "its latent is not finite"}
    assert opened.lacking("latents", "key", faces) == faces[:1]


def test_another_version_of_a_method_is_another_run_with_other_latents(workspace, monkeypatch):
    opened = Workspace.open(workspace)
    _, first_run = only_setup_and_run(opened)
    monkeypatch.setattr(METHODS["wali"], "version", 2)
    _, second_run = only_setup_and_run(opened)
    assert second_run.name != first_run.name
    assert latents_key(second_run) != latents_key(first_run)
    assert second_run.described()["version"] == 2
    with pytest.raises(UserError, match="made by version 1 of wali"):
        set_up_again(opened, first_run, TINY.generate)


def test_pairs_added_later_are_the_only_ones_computed(workspace):
    before = contents(workspace)
    stored_pairs = [(row["face_a"], row["face_b"]) for row in table(workspace, "pairs")]
    pair_list = workspace.parent / "more.csv"
    pair_list.write_text("\n".join(f"{b},{a}\n{a},{b}" for a, b in stored_pairs[:3]))
    pairs(workspace, replace(TINY.pairs, list=str(pair_list), name="similar", add=True))
    with pytest.raises(UserError, match="no finished morphs"):
        evaluate(workspace)
    grown = contents(workspace)
    estimate = generate(workspace, replace(TINY.generate, dry_run=True)).summary
    assert re.search(r"lacks 3 morphs and phase 1 of 0 faces: about [\d.]+ s on .* MB", estimate)
    assert contents(workspace) == grown

    generate(workspace, TINY.generate)
    assert before.items() <= contents(workspace).items()
    morphed_pairs = [(row["face_a"], row["face_b"]) for row in table(workspace, "morphs")]
    assert sorted(morphed_pairs) == sorted(stored_pairs + [(b, a) for a, b in stored_pairs[:3]])
    evaluate(workspace, replace(TINY.evaluate, detect_every=2))
    counts = {row["metric"]: row["n"] for row in table(workspace, "metrics")}
    even_id_morphs = [row for row in table(workspace, "morphs") if row["morph_id"][-1] in "02468ace"]
    assert (counts["mmpmr"], counts["face_found"]) == (18, len(even_id_morphs))


def test_a_run_keeps_the_precision_it_began_with_on_other_hardware(workspace, monkeypatch):
    monkeypatch.setattr("raymorph.stages.generate.precision.resolve_precision", lambda *_: "float16")
    assert "nothing was missing" in generate(workspace, TINY.generate).summary
