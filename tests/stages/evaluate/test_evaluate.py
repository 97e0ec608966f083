import itertools
import math
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from raymorph.errors import UserError
from raymorph.faces.comparisons import choose_probes
from raymorph.faces.media import apply_medium
from raymorph.recognition.catalog import find_system
from raymorph.settings import Evaluate
from raymorph.stages.evaluate import evaluate
from raymorph.stages.generate import generate
from raymorph.stages.pairs import pairs
from raymorph.stages.prepare import prepare
from raymorph.stages.score import score
from raymorph.storage import png
from raymorph.views import MASTER, TIGHT
from raymorph.workspace.workspace import Workspace
from tests.example import write
from tests.tiny import ONE, TINY, give_up, table


@pytest.fixture(scope="module")
def distances(finished):
    """dlib's distances, worked out afresh from the stored pictures."""
    dlib = find_system("dlib").load()
    faces = Workspace.open(finished).faces()
    embeddings = {}
    for row in table(finished, "faces"):
        embeddings[row["face_id"]] = dlib(png.decode([row["image"]]), MASTER)[0].numpy()
    first_probes = {}
    for face, probe_index in zip(faces, choose_probes(faces, 0, 1)[:, 0], strict=True):
        first_probes[face.face_id] = embeddings[faces[probe_index].face_id]

    by_kind = {"genuine": [], "impostor": [], "morph": [], "worst case": []}
    for a, b in itertools.combinations(faces, 2):
        kind = "genuine" if a.subject == b.subject else "impostor"
        by_kind[kind].append(math.dist(embeddings[a.face_id], embeddings[b.face_id]))
    for row in table(finished, "morphs"):
        a, b = row["face_a"], row["face_b"]
        morph = dlib(png.decode([row["image"]]), TIGHT)[0]
        worst_case = (embeddings[a] + embeddings[b]) / 2
        for kind, embedding in {"morph": morph, "worst case": worst_case}.items():
            by_kind[kind].append(max(math.dist(embedding, first_probes[a]), math.dist(embedding, first_probes[b])))
    return {kind: np.sort(values) for kind, values in by_kind.items()}


def metrics(workspace):
    return {row["metric"]: row for row in table(workspace, "metrics")}


def test_the_metrics_equal_a_plain_recount(finished, distances):
    rows = metrics(finished)
    limit = distances["impostor"][1]  # ⌈0.001 × 1056⌉ = 2
    assert (rows["threshold"]["value"], rows["threshold"]["n"]) == (pytest.approx(limit, abs=1e-4), 1056)
    assert (rows["fnmr"]["value"], rows["fnmr"]["n"]) == (np.mean(distances["genuine"] >= limit), 72)
    assert (rows["mmpmr"]["value"], rows["mmpmr"]["n"]) == (np.mean(distances["morph"] < limit), 15)
    assert rows["worst_case_mmpmr"]["value"] == np.mean(distances["worst case"] < limit)
    assert all(row["low"] <= row["value"] <= row["high"] for row in rows.values())
    labels = ("system", "white_box", "selection", "unseen", "fmr", "medium")
    assert [rows["mmpmr"][label] for label in labels] == ["dlib", True, True, True, 0.001, "digital"]


@pytest.mark.parametrize(("kind", "metric"), [("morph", "mmpmr"), ("worst case", "worst_case_mmpmr")])
def test_the_users_threshold_is_in_the_systems_own_score(workspace, distances, kind, metric):
    limit = distances[kind][5:7].mean()
    evaluate(workspace, replace(TINY.evaluate, thresholds=(f"dlib:{limit}",), fmr=(1e-6, 0.1)))
    rows = metrics(workspace)
    assert (rows[metric]["value"], rows[metric]["fmr"], rows["threshold"]["value"]) == (6 / 15, None, limit)
    assert rows["fnmr"]["value"] == np.mean(distances["genuine"] >= limit)


def test_media_and_deployment_apply_to_morphs_and_sources_and_the_exported_scores_give_the_same_figures(
    workspace, tmp_path
):
    generate(workspace, replace(TINY.generate, method="landmark", splice=("none",)))
    evaluate(workspace, Evaluate(deployed=True, scores=str(tmp_path / "scores"), **ONE))
    rows = table(workspace, "metrics")
    assert {(row["fmr"], row["medium"]) for row in rows if row["metric"] == "gmap"} == set(
        itertools.product((0.001, 0.01), ("digital", "print-scan"))
    )
    ftar = {row["method"]: row["value"] for row in rows if row["metric"] == "ftar"}
    assert ftar == {"wali": 1, "landmark": 0}  # Six steps of training draw no face.
    assert "simulated print-scan" in (workspace / "report.html").read_text()
    for run, medium in {(row["run"], row["medium"]) for row in rows if row["run"]}:
        folder = tmp_path / "scores/similar" / run / medium
        rescored = score(folder, folder / "FRS_Info_0.01.json")
        run_rows = [row for row in rows if (row["run"], row["medium"], row["fmr"]) == (run, medium, 0.01)]
        assert rescored.map == [[row["value"]] for row in run_rows if row["metric"] == "map"]
        rescored_values = {
            name: entry["value"] for name, entry in rescored.systems["dlib"].items() if isinstance(entry, dict)
        }
        assert rescored_values == pytest.approx(
            {r["metric"]: r["value"] for r in run_rows if r["system"] and r["metric"] in rescored_values}
        )
        assert (len(rescored_values), rescored.resampled) == (8, "subjects")


def test_the_bound_needs_no_morphs_and_its_sources_go_through_the_medium(workspace, finished):
    give_up(workspace, "runs")
    evaluate(workspace, replace(TINY.evaluate, media=("jpeg", "digital")))
    rows = {row["metric"]: row for row in table(workspace, "metrics") if row["medium"] == "digital"}
    assert rows["worst_case_mmpmr"] == metrics(finished)["worst_case_mmpmr"] | dict.fromkeys(("run", "method")) | {
        "white_box": False
    }
    assert "mmpmr" not in rows
    face = table(workspace, "faces")[0]
    seen = png.from_pixels([np.asarray(apply_medium("jpeg", png.open_png(face["image"]), MASTER, 0, face["face_id"]))])
    stored = {(row["face_id"], row["system"]): row["embedding"] for row in table(workspace, "embeddings")}
    assert stored[face["face_id"], "dlib@jpeg"] == pytest.approx(
        find_system("dlib").load()(seen, MASTER)[0].tolist(), abs=1e-4
    )


def test_results_are_broken_down_and_pairs_restricted_by_an_attribute(workspace, distances, tmp_path):
    people = sorted({face["subject"] for face in table(workspace, "faces") if face["split"] == "test"})
    teams = dict(zip(people, "aaabb", strict=False))
    info = str(write(tmp_path / "info.tsv", [["subject", "Team"], *teams.items()]))
    evaluate(workspace, replace(TINY.evaluate, attributes=info, thresholds=(f"dlib:{distances['morph'][5:7].mean()}",)))
    rows = {row["group"]: row for row in table(workspace, "metrics") if row["metric"] == "mmpmr"}
    assert {group: row["n"] for group, row in rows.items()} == {
        None: 15,
        "a": 3,
        "b": 1,
        "(mixed)": 6,
        "(not given)": 5,
    }
    assert sum(row["value"] * row["n"] for group, row in rows.items() if group) == pytest.approx(6)

    pairs(workspace, replace(TINY.pairs, attributes=info, same=("team",)))
    pairs(workspace, replace(TINY.pairs, choose="random", count=99, attributes=info, where=("team=b",)))
    team = {face["face_id"]: teams.get(face["subject"]) for face in table(workspace, "faces")}
    pair_counts = Counter(
        (p["pair_set"], team[p["face_a"]], team[p["face_b"]])
        for p in table(workspace, "pairs")
        if p["pair_set"] != "similar"
    )
    assert pair_counts == {
        ("similar-same-team", "a", "a"): 3,
        ("similar-same-team", "b", "b"): 1,
        ("random-team=b", "b", "b"): 16,
    }


def test_too_few_impostors_are_a_message_and_no_number(workspace):
    before = table(workspace, "metrics")
    with pytest.raises(UserError, match=r"1,056 impostor comparisons, and an FMR of 0\.0001 needs 10,000"):
        evaluate(workspace, Evaluate(fmr=0.0001))
    assert table(workspace, "metrics") == before


def test_systems_outside_training_and_optimisation_are_black_box(workspace, real_weights):
    generate(workspace, replace(TINY.generate, systems=("mobilefacenet:2",)))
    evaluate(workspace, TINY.evaluate)
    white = {}
    for row in table(workspace, "metrics"):
        if row["metric"] == "mmpmr":
            white.setdefault(row["run"], {})[row["system"]] = row["white_box"]
    assert sorted(white.values(), key=lambda boxes: boxes["mobilefacenet"]) == [
        {"dlib": True, "mobilefacenet": False, "sface": False},
        {"dlib": True, "mobilefacenet": True, "sface": False},
    ]


def test_people_a_borrowed_model_trained_on_are_never_unseen_under_any_name(finished, photos, tmp_path):
    workspace = tmp_path / "ws"
    prepare(photos, workspace, replace(TINY.prepare, collection="renamed", split=(0, 0, 1)))
    pairs(workspace, replace(TINY.pairs, choose="random", count=12))
    generate(workspace, replace(TINY.generate, model=str(finished / "models/wali"), face_passes=0, morph_passes=0))
    evaluate(workspace, TINY.evaluate)
    trained = {face["source"].split("/")[0] for face in table(finished, "faces") if face["split"] == "train"}
    seen = sum(
        bool({m[s].split("/")[1] for s in ("subject_a", "subject_b")} & trained) for m in table(workspace, "morphs")
    )
    counts = {row["unseen"]: row["n"] for row in table(workspace, "metrics") if row["metric"] == "mmpmr"}
    assert counts == {False: seen, True: 12 - seen}


def test_photos_without_identities_are_morphed_but_get_no_vulnerability_score(workspace, orl, tmp_path):
    (tmp_path / "flat").mkdir()
    for person in (31, 32, 34):
        shutil.copy(orl / f"s{person}/1.pgm", tmp_path / f"flat/{person}.pgm")
    prepare(tmp_path / "flat", workspace, replace(TINY.prepare, layout="unlabelled", split=(0, 0, 1)))
    with pytest.raises(UserError, match="give --collection"):
        pairs(workspace, TINY.pairs)
    pairs(workspace, replace(TINY.pairs, choose="random", collection="flat"))
    generate(workspace, TINY.generate)
    evaluate(workspace, TINY.evaluate)
    assert [(r["metric"], r["n"]) for r in table(workspace, "metrics") if r["collection"] == "flat"] == [
        ("face_found", 3)
    ]
    assert "3 morphs are not scored" in (workspace / "report.html").read_text()
