import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from harness import TESTS, USER_MODEL, command, compare_here, tiny, train_here
from PIL import Image
from planted import planted_table
from torch.utils.data import TensorDataset

import shiftsweep
from shiftsweep import InputError
from shiftsweep.sweeps.data.image_files.decoding import ImageReader

MODEL = "model.safetensors"
USER_CODE = f"""
from pathlib import Path

Path("imported").touch()
{USER_MODEL}

def spread(step):
    return step.risks.max() - step.risks.min()
"""


def mixed_table(kind="binary"):
    table = planted_table(50, 0)
    table["ward"] = np.where(table.cause_2 > 0, "A", None)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.noise_1.rank(), "D")
    table.loc[::7, "cause_1"] = np.nan
    grades = pd.cut(table.cause_3 + table.ill, 3, labels=["low", "mid", "high"]).astype(str)
    return table.assign(
        ill={"binary": table.ill, "multiclass": grades, "regression": 500 + 90 * (table.cause_3 + table.ill)}[kind]
    )


def assert_reproduces(run, data, site, method, **options):
    saved = shiftsweep.export(run, MODEL, method=method, refit=False, force=True)
    stored = run.metrics.query("trial_id == @saved['trial_id'] and step == @saved['step'] and split == 'test'")
    stored = dict(stored[stored.env == site][["metric", "value"]].values)
    predictions = shiftsweep.predict(MODEL, data, **options)
    found = {key: value for key, value in predictions.attrs["scores"][site].items() if key != "rows"}
    assert found == pytest.approx({key: stored[key] for key in found}, rel=1e-4, abs=1e-6)
    assert not [warning for warning in saved["warnings"] if "other weights" in warning]
    assert re.search(r"Test (accuracy: \d+\.\d%|RMSE: [\d.,]+) in ", saved["summary"])
    return predictions


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_predict_reproduces_the_stored_test_scores_of_every_method(kind):
    table = mixed_table(kind)
    methods = ["majority", "linear", "boosted_trees", "erm", "sparse_irm"]
    run = compare_here(table, "ill", env="site", test_env="west", methods=methods, overrides={"train.lr": 0.03})
    for method in methods:
        predictions = assert_reproduces(run, table, "west", method)
        west = table.site == "west"
        guesses, answers, scores = predictions.prediction[west], table.ill[west], predictions.attrs["scores"]["west"]
        by_hand = (guesses - answers).abs().mean() if kind == "regression" else (guesses == answers).mean()
        assert by_hand == pytest.approx(scores["mae" if kind == "regression" else "accuracy"])


def test_an_export_has_the_averaged_weights_that_were_evaluated():
    table, train = mixed_table(), {"train.lr": 0.03, "train.weight_averaging": 0.9, "train.input_dropout": 0.1}
    run = compare_here(table, "ill", env="site", test_env="west", methods=["sparse_irm"], overrides=train)
    assert_reproduces(run, table, "west", "sparse_irm")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    mixed_table().to_csv(folder / "rows.csv", index=False)
    run = compare_here(
        folder / "rows.csv",
        "ill",
        env="site",
        keep_columns=4,
        methods=["sparse_irm"],
        out=folder / "run",
        test_env="west",
    )
    step = shiftsweep.export(run, folder / MODEL, refit=False, force=True)["step"]
    kept = list(run.metrics.query(f"split == 'column' and value == 1 and step == {step}").env)
    return folder, kept


def test_only_the_kept_columns_are_needed_and_a_missing_one_is_named(exported):
    folder, kept = exported
    whole, table = shiftsweep.predict(folder / MODEL, folder / "rows.csv"), mixed_table()
    table[kept[::-1]].rename(columns=str.upper)[:1].to_csv("one.csv", index=False, sep=";", decimal=",")
    one = shiftsweep.predict(folder / MODEL, "one.csv", decimal=",")
    assert (one.p_1[0], one.attrs["scores"]) == (pytest.approx(whole.p_1[0]), {})
    table.drop(columns=kept[:2]).to_csv("fewer.csv", index=False)
    result = command("predict", folder / MODEL, "fewer.csv")
    assert (result.exit_code, result.stderr) == (
        2,
        f"error: fewer.csv: it lacks the columns {kept[0]!r}, {kept[1]!r}, which the model needs\n",
    )
    tensors = safetensors.torch.load_file(folder / MODEL)
    assert int(tensors["mask.gate.weight"].sum()) == len(kept) == 4


def test_predict_runs_in_a_fresh_process_without_ray(exported):
    folder, _ = exported
    script = "import sys; sys.modules['ray'] = sys.modules['sklearn'] = None\n"
    script += "from shiftsweep.sweeps.cli.app import main; main()"
    arguments = [sys.executable, "-c", script, "predict", folder / MODEL, folder / "rows.csv"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.partition("\n")[0]) == (0, "row,prediction,p_0,p_1,flag_reason")
    assert result.stdout == command(*arguments[3:]).stdout
    west = shiftsweep.predict(*arguments[4:]).attrs["scores"]["west"]
    assert (
        f"west, 50 rows: accuracy {west['accuracy']:.1%}, balanced accuracy {west['balanced_accuracy']:.1%}, "
        f"AUROC {west['auroc']:.4g}, log loss {west['log_loss']:.4g}\n"
    ) in result.stderr


def test_the_scores_of_a_single_site_are_printed_once(exported):
    folder, _ = exported
    pd.read_csv(folder / "rows.csv").query("site == 'west'").to_csv("west.csv", index=False)
    one, several = (command("predict", folder / MODEL, file).stderr for file in ("west.csv", folder / "rows.csv"))
    assert ("west, 50 rows: " in one, "all rows, " in one, "all rows, 200 rows: " in several) == (True, False, True)


def test_a_file_that_is_no_sound_model_is_refused(exported):
    whole = (exported[0] / MODEL).read_bytes()
    torch.save({"weights": torch.ones(1)}, "pickled.pt")
    contents = {
        "not a whole model": [whole[:-5], b"", Path("pickled.pt").read_bytes()],
        "checksum does not match": [whole[:-1] + bytes([whole[-1] ^ 1]), whole.replace(b"cause_", b"cause-")],
        "written in format 9": [whole.replace(b'model_format":"7', b'model_format":"9')],
        "not one that `shiftsweep export` wrote": [safetensors.torch.save({"a": torch.ones(1)})],
    }
    for cause, variants in contents.items():
        for content in variants:
            Path(MODEL).write_bytes(content)
            with pytest.raises(InputError, match=cause):
                shiftsweep.predict(MODEL, exported[0] / "rows.csv")


def test_export_refuses_changed_data_and_overwrites_no_other_file():
    mixed_table().to_csv("rows.csv", index=False)
    run = compare_here("rows.csv", "ill", env="site", test_env="west", methods=["linear"])
    assert "holds no model, so it is not overwritten" in command("export", run.folder, "--out", "rows.csv").stderr
    assert "did you mean 'linear'" in command("export", run.folder, "--out", MODEL, "--method", "liner").stderr
    mixed_table()[1:].to_csv("rows.csv", index=False)
    assert "rows.csv: the data has changed" in command("export", run.folder, "--out", MODEL, "--force").stderr


def test_predict_reads_new_rows_as_the_training_files_were_read():
    table = pd.DataFrame({"dose": np.arange(900, 1100), "site": ["a", "b"] * 100}).assign(high=lambda t: t.dose > 999)
    written = table.assign(dose=[f"{dose:,}".replace(",", ".") for dose in table.dose])
    written.to_csv("rows.tsv", sep="\t", index=False, header=False)
    options = {"columns": list(table), "decimal": ",", "methods": ["linear"]}
    shiftsweep.export(compare_here("rows.tsv", "high", env="site", test_env="b", **options), MODEL)
    written.drop(columns="high").to_csv("new.tsv", sep="\t", index=False, header=False)
    for name in ("rows.tsv", "new.tsv"):
        assert (shiftsweep.predict(MODEL, name).prediction == table.high).mean() > 0.95
    assert "holds no predictions, so it is not" in command("predict", MODEL, "new.tsv", "--out", "rows.tsv").stderr


def test_export_does_not_choose_between_targets():
    overrides = {"grid.threshold": [0, 1]}
    run = compare_here(planted_table(30, 0), "cause_1", env="site", methods=["linear"], overrides=overrides)
    with pytest.raises(InputError, match="predict different things"):
        shiftsweep.export(run, MODEL)
    assert (
        "no data card and no verdict"
        in command(
            "compare", *run.folder.glob("data/*"), "--target", "cause_1", "--set", "grid.threshold=[0, 1]", "--dry-run"
        ).stderr
    )


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("drawing.png", np.dstack([np.zeros((4, 4, 3)), 255 * np.eye(4)[::-1]]).astype("uint8")),
        ("twelve_bits.png", (4095 * np.eye(4)).astype("uint16")),
        ("floats.tiff", np.eye(4, dtype="float32")),
    ],
)
def test_transparent_and_deep_images_keep_their_picture(name, pixels):
    Image.fromarray(pixels).save(name)
    (image,) = ImageReader([Path(name)], 4).rows(np.arange(1))[:]
    assert float(image[0, 0, 0] - image[0, 0, 3]) >= 1


def test_a_users_model_and_penalty_train_and_its_code_runs_only_when_named():
    Path("user_net.py").write_text(USER_CODE)
    table, options = mixed_table(), {"model": "user_net:Net", "penalty": "user_net:spread"}
    run = compare_here(table, "ill", env="site", test_env="west", methods=["erm", "custom", "sparse_irm"], **options)
    losses = run.metrics.query("step == 30 and split == 'test' and metric == 'loss'")
    reported = [results.done[0].plan.trial_id for results in run.cells]
    assert losses[losses.trial_id.isin(reported)].value.nunique() == 3
    assert_reproduces(run, table, "west", "sparse_irm", model="user_net:Net")
    del sys.modules["user_net"]
    Path("imported").unlink()
    with pytest.raises(InputError, match="give it as --model"):
        shiftsweep.predict(MODEL, table)
    assert not Path("imported").exists()


def pictures(count=24):
    labels = np.arange(count) % 2
    pixels = np.random.default_rng(count).integers(0, 100, (count, 12, 10, 3)) + 150 * labels[:, None, None, None]
    return pixels.astype("uint8"), labels


@pytest.mark.parametrize("model", [None, "squeezenet1_1"])
def test_a_folder_of_images(model):
    for count, site in enumerate(["a", "b", "c"], start=12):
        for number, (pixels, label) in enumerate(zip(*pictures(count), strict=True)):
            path = Path("photos", site, ["dark", "light"][label], f"{number}.{['png', 'JPG'][number % 3 == 0]}")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    Path("photos/a/.DS_Store").touch()
    run = compare_here("photos", test_env="c", size=24, model=model, methods=["erm"], steps=2 if model else 30)
    predictions = assert_reproduces(run, "photos", "c", "erm")
    assert model or list(predictions.prediction) == [name.split("/")[1] for name in predictions.file]
    assert "Estimate" in command("compare", "photos", "--size", 8, "--dry-run").stdout
    Path("photos/a/dark/cut.png").write_bytes(b"not an image")
    assert "cut.png: not an image that can be read" in command("compare", "photos").stderr


def test_arrays_of_images():
    pixels, labels = pictures(60)
    np.savez("scans.npz", x=pixels, label=labels, site=np.repeat(["a", "b", "c"], 20))
    run = compare_here("scans.npz", "label", env="site", test_env="c", methods=["sparse_irm"])
    predictions = assert_reproduces(run, "scans.npz", "c", "sparse_irm")
    assert list(shiftsweep.predict(MODEL, pixels).p_1) == list(predictions.p_1)
    with pytest.raises(InputError, match="trained on uint8 pixels"):
        shiftsweep.predict(MODEL, pixels / 255)


def test_frames_and_torch_data_sets_by_site():
    table = planted_table(40, 0)
    frames = {site: rows.drop(columns="site") for site, rows in table.groupby("site")}
    sets = {
        site: TensorDataset(torch.tensor(rows.drop(columns="ill").values), torch.tensor(rows.ill.values))
        for site, rows in frames.items()
    }
    found = [
        compare_here(data, "ill", test_env="west", methods=["linear"], out=str(number), **options).scores()["mean"]
        for number, (data, options) in enumerate([(table, {"env": "site"}), (frames, {}), (sets, {})])
    ]
    assert list(found[0]) == list(found[1]) == pytest.approx(list(found[2]))
    shiftsweep.export("2", MODEL, force=True)
    assert len(shiftsweep.predict(MODEL, torch.ones(2, 12, requires_grad=True))) == 2
    with pytest.raises(InputError, match="takes rows of 12 numbers"):
        shiftsweep.predict(MODEL, np.ones((2, 13)))
    with pytest.raises(InputError, match=r"the data set of 'a': .* with no target; a row must be"):
        shiftsweep.compare({"a": TensorDataset(torch.ones(5, 3))})


def test_a_run_on_a_built_in_data_set_exports_within_its_budget():
    run, _ = train_here(tiny(methods=["sparse_irm"], seeds=1), "run")
    saved = shiftsweep.export(run, MODEL, rule="last")
    rows = shiftsweep.core.ColoredDigits(train_size=120, val_size=100, test_size=100).build(0).test["reversed"]
    accuracy = (shiftsweep.predict(MODEL, rows.inputs).prediction == rows.targets.numpy()).mean()
    reported = run.summary.query("rule == 'last' and metric == 'test/reversed/accuracy'")["mean"].item()
    assert accuracy == saved["test"]["reversed"]["accuracy"] == reported
    tensors = safetensors.torch.load_file(MODEL)
    assert (
        sum(
            int(value.count_nonzero())
            for name, value in tensors.items()
            if name.startswith("layer") and value.ndim == 2
        )
        <= 548
    )


@pytest.mark.parametrize(
    "stored", sorted(TESTS.glob("fixtures/models-*/*.safetensors")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_model_of_each_format_predicts_as_it_did(stored):
    """Never regenerate these: add a new version beside them."""
    expected = json.loads(stored.with_suffix(".json").read_text())
    found = shiftsweep.predict(stored, stored.parent / expected.pop("input"))
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_dtype=False, atol=1e-5)
