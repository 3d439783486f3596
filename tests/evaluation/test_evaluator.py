"""`edge-reid evaluate`."""

import pytest

from tests.helpers.in_process_cli import invoke_json, repeat_option
from tests.helpers.synthetic_datasets import get_sibling_depth_path, write_person_directories


@pytest.mark.exhaustive
def test_evaluate_with_fusion_scores_and_plots_every_method(tmp_path):
    root = write_person_directories(tmp_path / "$set$", person_count=12, shot_count=4)
    cmc_plot = tmp_path / "cmc.svg"
    ranking_plot = tmp_path / "ranking.png"
    methods = ["embedder+kissme+pam", "weighted-lomo+xqda+mean+rerank", "scncd+pam+rerank"]
    options = ["--fusion", "rank", "--splits", 2, "--cmc", cmc_plot, "--sheet", ranking_plot]
    result = invoke_json("evaluate", root, *repeat_option("--method", methods), *options)
    assert [row["method"] for row in result["methods"]] == ["fused by rank", *methods]
    assert result["rank1"] > 0.8
    assert result["shots"] == "multi"
    assert cmc_plot.stat().st_size > 0
    assert ranking_plot.stat().st_size > 0


@pytest.mark.parametrize("method", ["embedder", "scncd+xqda"])
def test_evaluate_query_finds_other_images_of_same_person(tmp_path, method):
    root = write_person_directories(tmp_path, get_depth_path=get_sibling_depth_path)
    matches = invoke_json("evaluate", root, "--query", root / "p5/cam1/0.png", "--method", method)["matches"]
    assert len(matches) == 10
    for match in matches[:3]:
        assert "/p5/" in match["file"]
        assert match["distance"] > 0


@pytest.mark.slow
def test_bundled_embedder_on_unseen_site_keeps_its_accuracy(shared):
    result = invoke_json("evaluate", shared / "data/pku-reid")
    assert result["rank1"] > 0.78
    assert result["mAP"] > 0.58
