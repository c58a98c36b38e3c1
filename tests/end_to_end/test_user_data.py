"""From files to predictions by the commands."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from harness import command, result_files
from pictures import BACKBONE, backbone_weights, save_pictures
from planted import planted_table

import shiftsweep


@pytest.mark.usefixtures("undrawn_figures")
def test_compare_then_run_its_spec_from_elsewhere_then_export_and_predict():
    table = planted_table(40, 0)
    for site, rows in table.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False, sep=";", decimal=",")
    files = [f"{site}.csv" for site in table.site.unique()]
    short = ["--set", "train.steps=20", "--no-ray"]
    result = command("compare", *files, "--target", "ill", "--test-env", "west.csv", *short)
    assert result.exit_code == 0, result.stderr
    assert result.stderr.startswith("160 rows in 4 environments")
    folder = Path("runs/compare-ill").absolute()
    assert " ".join(result.stdout.split()).startswith(shiftsweep.load(folder).finding())
    before = result_files(folder)
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    assert "Nothing to train" in command("run", folder).stderr
    assert (len(before), result_files(folder)) == (60, before)
    saved = shiftsweep.export(folder, "model.safetensors", method="sparse_irm", rule="last", refit=False, force=True)
    assert command("predict", "model.safetensors", "../west.csv", "--out", "west.csv").exit_code == 0
    stored = pd.read_parquet(folder / "metrics.parquet").query(
        "split == 'test' and metric == 'accuracy' and step == 20"
    )
    accuracy = (pd.read_csv("west.csv").prediction == table.query("site == 'west'").ill.to_numpy()).mean()
    assert list(stored[stored.trial_id == saved["trial_id"]].value) == [accuracy]


@pytest.mark.usefixtures("shared_ray", "undrawn_figures")
def test_a_backbones_features_are_extracted_on_ray_and_the_mistakes_are_those_of_the_exported_model():
    backbone_weights()
    save_pictures("photos", ["a", "b", "c"], count=12)
    shutil.copy("photos/c/dark/3.png", "photos/c/light/copy.png")  # So that there is a mistake.
    short = ["--set", "seeds=1", "--set", "methods=[erm]", "--set", "resources.max_concurrent=1"]
    result = command("compare", "photos", "--backbone", BACKBONE, "--size", 40, "--test-env", "c", *short)
    assert (result.exit_code, "72 of 72 images" in result.stderr) == (0, True), result.stderr
    run = shiftsweep.load("runs/compare-photos", from_tables=True)
    shiftsweep.export(run, "model.safetensors", refit=False, force=True)
    predictions, (sheet,) = shiftsweep.predict("model.safetensors", "photos/c"), run.contents.attachments.mistakes
    assert (
        sheet.confusion == pd.crosstab(predictions.file.str.split("/").str[0], predictions.prediction).values.tolist()
    )
    wrong = predictions[predictions.file.str.split("/").str[0] != predictions.prediction]
    surest = wrong[["p_dark", "p_light"]].max(axis=1).nlargest(8).index
    assert [caption[3] for caption in sheet.captions] == list("c/" + wrong.file[surest])
    assert "The most confident mistakes" in Path("runs/compare-photos/report.html").read_text()
