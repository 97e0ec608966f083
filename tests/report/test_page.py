import base64
import subprocess
import sys
from dataclasses import replace

import pytest

from raymorph.stages.evaluate import evaluate
from raymorph.stages.evaluate.galleries import MORPHS_PER_GALLERY
from tests.example import write
from tests.tiny import MARKUP, TINY, table


def test_the_report_is_one_file_with_tables_plots_and_pictures(finished, browser):
    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((finished / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (
        1 + 2 * MORPHS_PER_GALLERY * 3
    )
    values = {row["metric"]: row["value"] for row in table(finished, "metrics")}
    shown = page.locator("#white-box-similar b").all_inner_texts()
    assert shown == [f"{100 * values[metric]:.1f}" for metric in ("mmpmr", "worst_case_mmpmr")]
    assert "no black-box result" in page.inner_text("section:first-of-type .warning")
    assert page.locator(".heat td.figure").count() == 3
    link = page.get_attribute("#white-box-similar a", "href")
    assert (
        base64.b64decode(link.partition(",")[2])
        == (finished / "tables/vulnerability/white-box-similar.csv").read_bytes()
    )


@pytest.mark.slow
def test_the_stages_that_draw_do_not_load_matplotlib_in_their_workers():
    imports = "import sys, raymorph.stages.evaluate, raymorph.stages.sweep; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", imports], check=True)


def test_names_with_markup_stay_text(workspace, browser, tmp_path, monkeypatch):
    monkeypatch.setattr("raymorph.stages.evaluate.galleries.MORPHS_PER_GALLERY", 15)
    faces = table(workspace, "faces")
    sources = {face["subject"]: face["source"] for face in faces if face["split"] == "test"}
    assert f"people/{MARKUP}" in sources
    write(tmp_path / "info.tsv", [["subject", f"x{MARKUP}"], *([name, f"y{MARKUP}"] for name in sources)])
    evaluate(workspace, replace(TINY.evaluate, attributes=str(tmp_path / "info.tsv")))
    page = browser.new_page()
    page.goto((workspace / "report.html").as_uri())
    text = page.inner_text("body")
    assert [f"{start}{MARKUP}" in text for start in ("people/", "x", "y")] == [True] * 3
    assert (page.locator("img[src=x]").count(), page.title()) == (0, "raymorph report")
