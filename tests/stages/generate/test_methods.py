"""Every method through the same generate. One workspace serves all tests, as each run starts actors."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.faces.detection import DLIB_WEIGHTS, Dlib
from raymorph.faces.outlines import Outlines
from raymorph.pretrained import vgg16
from raymorph.stages.generate import generate
from raymorph.stages.generate.naming import latents_key, set_up
from raymorph.stages.pipeline import run
from raymorph.stages.verify import verify
from raymorph.storage import png
from raymorph.workspace.workspace import Workspace
from tests.generators.test_published import write_vgg16
from tests.generators.test_stylegan2 import write_e4e
from tests.tiny import TINY, contents, table

USER_GENERATOR = "tests.tiny:own_generator"
METHOD_CHOICES = ("wali", "landmark", "morcode-plus", f"stylegan={USER_GENERATOR}")
SETTINGS = replace(
    TINY.generate,
    stylegan=replace(TINY.generate.stylegan, face_passes=2),
    mipgan=replace(TINY.generate.mipgan, face_passes=2, morph_passes=2),
    improved_mipgan=replace(TINY.generate.improved_mipgan, face_passes=2, morph_passes=2),
    landmark=replace(TINY.generate.landmark, splice=("b",)),
    blend=(0.3, 0.7),
    shard_size=8,
)


@pytest.fixture(scope="module")
def many_methods(finished, photos, tmp_path_factory):
    """A finished workspace with a run of each of METHOD_CHOICES."""
    location = shutil.copytree(finished, tmp_path_factory.mktemp("varied") / "ws")
    run(photos, location, replace(TINY, generate=replace(SETTINGS, method=METHOD_CHOICES[1:])))
    return location


def remake_morphs(location, method, morphs):
    """The morphs of these rows, made again by the method's morpher without the generate stage."""
    workspace = Workspace.open(location)
    ((setup, _),) = set_up(workspace, replace(SETTINGS, method=method))
    morpher = setup.tested_morpher()

    def invert(side):
        faces = workspace.faces_by_id([morph[side] for morph in morphs])
        return morpher.invert_with_photos(png.decode(workspace.images(faces)))

    blends = torch.tensor([morph["blend"] for morph in morphs])
    return morpher.morph(invert("face_a"), invert("face_b"), blends)


def test_one_command_trains_what_is_needed_and_gives_each_method_every_pair(many_methods):
    morphs = table(many_methods, "morphs")
    assert Counter(morph["method"] for morph in morphs) == {name.partition("=")[0]: 15 for name in METHOD_CHOICES}
    assert len({morph["morph_id"] for morph in morphs}) == 60
    assert all(png.open_png(morph["image"]).text["method"] == morph["method"] for morph in morphs)
    blends = [morph["blend"] for morph in morphs if morph["method"] != "wali"]
    assert 0.3 <= min(blends) < 0.4 < 0.6 < max(blends) <= 0.7
    white_box_by_method = {
        row["method"]: row["white_box"] for row in table(many_methods, "metrics") if row["metric"] == "mmpmr"
    }
    assert white_box_by_method == {"wali": True, "landmark": False, "morcode-plus": True, "stylegan": True}
    assert "MMPMR % on “similar” at FMR &lt; 0.1 %, black box" in (many_methods / "report.html").read_text()


@pytest.mark.parametrize("method", METHOD_CHOICES[1:])
def test_each_stored_morph_is_of_its_own_faces_at_its_own_blend(many_methods, method):
    method_name = method.partition("=")[0]
    morphs = [morph for morph in table(many_methods, "morphs") if morph["method"] == method_name][5:11]
    stored = png.decode(morph["image"] for morph in morphs)
    distances = torch.cdist(remake_morphs(many_methods, method, morphs).flatten(1), stored.flatten(1))
    assert distances.argmin(1).tolist() == list(range(6))


def test_verify_makes_a_lost_shard_again_from_the_runs_record(many_methods, tmp_path):
    copy = shutil.copytree(many_methods, tmp_path / "ws")
    next(copy.glob("morphs/landmark-*")).unlink()
    verify(copy, replace(TINY.verify, repair=True, workers=1))
    assert table(copy, "morphs") == table(many_methods, "morphs")


def test_the_outline_agrees_with_the_detectors_points(many_methods):
    workspace = Workspace.open(many_methods)
    images = workspace.images(workspace.faces()[::8])
    detect = Dlib(DLIB_WEIGHTS.find())
    outlines = Outlines()(png.decode(images)).view(-1, 68, 2)
    for image, outline in zip(images, outlines, strict=True):
        expected = torch.tensor(detect(png.open_png(image))[2:] / 192).float()
        torch.testing.assert_close(outline[[30, 48, 54]], expected, rtol=0, atol=0.025)


def test_the_published_models_serve_their_methods_and_share_phase_1(many_methods, tmp_path, own_weights, monkeypatch):
    copy = shutil.copytree(many_methods, tmp_path / "ws")
    write_e4e(own_weights / "e4e_own.pt")
    write_vgg16(own_weights / "vgg16-397923af.pth")
    monkeypatch.setitem(vgg16.WEIGHTS.sha256, "vgg16-397923af.pth", None)
    for method in ("stylegan", "mipgan", f"improved-mipgan={own_weights}/e4e_own.pt", "morcode"):
        images = remake_morphs(copy, method, table(copy, "morphs")[:1])
        assert (images.shape, images.isfinite().all()) == ((1, 3, 32, 32), True)
    same_generator = replace(SETTINGS, method=("stylegan", "mipgan", "improved-mipgan"), model=USER_GENERATOR)
    assert len({latents_key(run) for _, run in set_up(Workspace.open(copy), same_generator)}) == 1


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("stylegan", "first run: raymorph weights stylegan2 --adopt FILE"),
        ("morcode=wali", "is a WALI, and this method needs a VQGAN"),
        ("wali=vqgan", "is a VQGAN, and this method needs a WALI"),
        (f"mipgan={USER_GENERATOR}", "vgg16.* is not in"),
        ("wali=tests.tiny:system", "must return a raymorph.generators.generator.Generator"),
        ("wali=no_such_module:make", "No module named"),
    ],
)
def test_one_method_that_cannot_run_stops_all_before_any_work(many_methods, method, message):
    before = contents(many_methods)
    with pytest.raises(UserError, match=message):
        generate(many_methods, replace(SETTINGS, method=("morcode", method)))
    assert contents(many_methods) == before


def test_the_flags_reach_their_settings(capsys):
    main(["train", "ws", "--generator", "vqgan", "--codes", "77", "--print-settings"])
    main(["generate", "ws", "--method", "landmark", "morcode", "--blend", "0.2", "0.4", "--print-settings"])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("vqgan:", "codes: 77", "- landmark\n  - morcode", "- 0.2\n  - 0.4"))
