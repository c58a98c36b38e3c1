"""Folders of images as people have them, groups, and a real backbone."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from harness import command, compare_here, remove_calibration
from pictures import BACKBONE, backbone_weights, save_pictures
from PIL import Image
from planted import planted_table

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core.models.backbone_weights import find_backbone, weights_path
from shiftsweep.sweeps.data import feature_cache
from shiftsweep.sweeps.data.card import make_card
from shiftsweep.sweeps.data.image_files.decoding import ImageReader, decode
from shiftsweep.sweeps.data.images import Images
from shiftsweep.sweeps.worker.shared_cache import fetch_shared, share


def sizes(**settings):
    splits = Images(folder="photos", size=8, **settings).build(0)
    return {f"{split} {name}": len(rows) for split, name, rows in splits.environments()}


@pytest.mark.parametrize(
    ("folders", "settings", "expected"),
    [
        ([""], {}, {"train all rows": 6, "val all rows": 2, "test all rows": 2}),
        (["Train", "test"], {}, {"train Train": 8, "val Train": 2, "test test": 10}),
        (["train", "test"], {"test_env": "train"}, {"train test": 8, "val test": 2, "test train": 10}),
        (["train", "valid", "test"], {}, {"train train": 10, "val train": 10, "test test": 10}),
        (["a/train", "a/test"], {}, {"train a": 8, "val a": 2, "test a": 10}),
        (["a/train", "a/test", "b/train", "b/test"], {"test_env": "b"}, {"train a": 8, "val a": 2, "test b": 20}),
    ],
)
def test_each_layout_is_split_as_its_folders_say(folders, settings, expected):
    save_pictures("photos", folders)
    assert sizes(**settings) == expected
    assert Images(folder="photos").load(None).target.classes == ("dark", "light")


@pytest.mark.parametrize("stray", ["b", "a/crossval"])
def test_a_stray_folder_does_not_turn_the_splits_into_classes(stray):
    save_pictures("photos", ["a/train", "a/test", stray], count=2)
    with pytest.raises(InputError, match=f"photos/{stray}/dark/1.png: other images are laid out as"):
        sizes()


def test_a_train_may_be_a_class():
    save_pictures("photos", ["a/train", "a/bus"], count=2)
    assert Images(folder="photos").load(None).target.classes == ("bus", "train")


def with_metadata(**columns):
    names = save_pictures("photos", ["a", "b"])
    table = pd.DataFrame({"img_filename": names, "y": [int("light" in name) for name in names]})
    table.assign(**{"place": np.arange(20) % 2, "split": [0, 0, 0, 1, 2] * 4} | columns).to_csv(
        "photos/meta.csv", index=False
    )
    return names


def test_a_metadata_table_gives_groups_and_splits_however_its_paths_are_written():
    names = with_metadata()
    plain = Images(folder="photos", metadata="meta.csv").load(None)
    assert sizes(metadata="meta.csv") == {"train all rows": 12, "val all rows": 4, "test all rows": 4}
    assert plain.attributes.values.tolist() == [0, 1] * 10
    with_metadata(img_filename=[f".\\photos\\{name}".replace("/", "\\") for name in names])
    assert Images(folder="photos", metadata="photos/meta.csv").load(None).digest == plain.digest


def test_the_card_says_what_the_datas_own_split_keeps_from_training():
    with_metadata(y=[0, 0, 1, 1, 2] * 4, place=["land"] * 20)
    card = make_card(Images(folder="photos", metadata="meta.csv").load(None), [])
    assert card.notes[-1].endswith("3 groups; the smallest in training is '2' with 'land', with 0 rows")
    assert card.warnings[-1] == "unseen class: the data's own split has no training row of '2'; check the spelling"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"img_filename": "gone.png"}, "line 2.*'gone.png' is not an image in"),
        ({"img_filename": "a/dark/0.png"}, "line 3.*is listed twice"),
        ({"split": "holdout"}, "line 2.*'holdout' is none of train, val and test"),
        ({"place": ["land"] * 19 + [""]}, "line 21.*it is empty"),
    ],
)
def test_a_bad_row_of_the_metadata_is_named(columns, cause):
    with_metadata(**columns)
    with pytest.raises(InputError, match=cause):
        sizes(metadata="meta.csv")


def test_unreadable_images_are_all_named_before_training_or_skipped():
    save_pictures("photos", ["a", "b"])
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save("whole.jpg")
    Path("photos/a/dark/cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:1500])
    Path("photos/b/light/empty.png").touch()
    for size in (8, 9):  # The second time, from what was remembered.
        result = command("compare", "photos", "--size", size)
        assert (result.exit_code, result.stderr.count("not an image that can be read")) == (2, 2)
    result = command("compare", "photos", "--skip-unreadable", "--dry-run", "--size", 8, "--set", "methods=[majority]")
    assert "20 rows" in result.stdout
    assert "left out: a/dark/cut.jpg, b/light/empty.png" in result.stdout


def test_predict_names_unreadable_images_or_skips_them():
    names = save_pictures("photos", [""])
    shiftsweep.export(compare_here("photos", size=8, methods=["majority"]), "model", force=True)
    for name in ("dark/00.png", "light/empty.png"):
        Path("photos", name).touch()
    result = command("predict", "model", "photos")
    assert (result.exit_code, result.stderr.count("not an image that can be read")) == (0, 2)
    found = shiftsweep.predict("model", "photos")
    assert list(found.file[found.prediction.isna() & (found.flag_reason != "")]) == ["dark/00.png", "light/empty.png"]
    result = command("predict", "model", "photos", "--skip-unreadable", "--out", "found.csv")
    assert "left out: dark/00.png, light/empty.png" in result.stderr
    assert list(pd.read_csv("found.csv").file) == names


def test_names_that_are_no_utf8_are_spelled_out():
    save_pictures("photos", [""])
    odd = Path("photos/dark").rename(os.fsdecode(b"photos/n\xe4chtlich"))
    shutil.copy(odd / "0.png", odd / os.fsdecode(b"caf\xe9.png"))
    (odd / "notes.txt").touch()
    run = compare_here("photos", size=8, methods=["majority"])
    card = run.contents.attachments.card
    assert r"n\xe4chtlich/caf\xe9.png" in card.warnings[0]
    assert r"n\xe4chtlich/notes.txt" in card.notes[0]
    shiftsweep.export(run, "model", force=True)
    found = shiftsweep.predict("model", "photos")
    assert list(found.iloc[-1, :2]) == [r"n\xe4chtlich/caf\xe9.png", r"n\xe4chtlich"]
    assert found.attrs["scores"]["all rows"]["accuracy"] == pytest.approx(6 / 11)


def test_an_image_on_both_sides_of_a_split_is_named_whatever_its_label():
    save_pictures("photos", ["a/train", "a/test"])
    shutil.copy("photos/a/test/dark/0.png", "photos/a/train/light/copy.png")
    warnings = make_card(Images(folder="photos").load(None), []).warnings
    assert "such as a/train/light/copy.png of a/test/dark/0.png" in warnings[0]
    assert warnings[1].endswith("left out: 1 row for the data's own split")


def test_grey_cmyk_and_rotated_files_give_the_same_picture():
    picture = Image.fromarray(np.kron([[20, 90], [160, 230]], np.ones((16, 16))).astype(np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    picture.save("grey.png")
    picture.convert("CMYK").save("print.jpg", quality=100)
    picture.rotate(90).save("phone.jpg", exif=turned, quality=100)
    turned[0x010F] = "maker"
    # That text under the tag of a resolution, which must be a number.
    malformed = turned.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert malformed != turned.tobytes()
    picture.rotate(90).save("odd.jpg", exif=malformed, quality=100)
    for name in ("print.jpg", "phone.jpg", "odd.jpg"):
        assert np.abs(decode(name, 32).astype(int) - decode("grey.png", 32)).max() <= 3


def test_reading_ahead_changes_no_row():
    paths = [f"photos/{name}" for name in save_pictures("photos", ["a"])]
    rows = ImageReader(paths, 8).rows(np.arange(10)[::-1].copy())
    assert torch.equal(torch.cat(list(rows.split(3))), ImageReader(paths[::-1], 8).rows(np.arange(10))[:])


def test_the_worst_group_of_a_table_equals_a_count_by_hand():
    table = planted_table(80, 0).assign(sex=lambda rows: np.where(np.arange(len(rows)) % 3, "f", "m"))
    run = compare_here(table, "ill", env="site", test_env="west", group="sex", methods=["erm"])
    saved = shiftsweep.export(run, "model", refit=False, force=True)
    west = table[table.site == "west"]
    is_right = shiftsweep.predict("model", west.drop(columns="sex")).prediction == west.ill
    stored = run.scores().query("metric == 'worst_group_accuracy'")["mean"].item()
    assert (run.rules[0], stored) == ("worst_group", pytest.approx(is_right.groupby([west.ill, west.sex]).mean().min()))
    assert f"in west (worst group {stored:.1%})." in saved["summary"]
    share, rows = min(is_right.groupby([west.ill, west.sex]).agg(["mean", "size"]).itertuples(index=False))
    share = (share * rows + 2) / (rows + 4)
    error = run.metrics.query(f"metric == 'worst_group_stderr' and step == {saved['step']}").value.item()
    assert error == pytest.approx((share * (1 - share) / (rows + 4)) ** 0.5)
    with pytest.raises(InputError, match="worst_group needs groups"):
        shiftsweep.dry_run({"data": "colored_digits", "rule": "worst_group"})


@pytest.mark.parametrize(
    ("preset", "folders", "trials"),
    [("pacs", "abc", 3 * 9 * 3 * 21), ("pacs-finetune", "abc", 36), ("bar", ["train", "test"], 25)],
)
def test_the_presets_plan_on_any_folder_without_extracting(preset, folders, trials, monkeypatch):
    backbone_weights()
    monkeypatch.delattr(feature_cache.Extractor, "extract")
    save_pictures("photos", folders)
    section = "model" if "finetune" in preset else "data"
    assert (
        len(shiftsweep.dry_run(preset, overrides={"data.folder": "photos", f"{section}.backbone": BACKBONE})) == trials
    )


def test_frozen_features_are_timms_own_and_are_extracted_once(monkeypatch):
    import timm

    names = save_pictures("photos", ["a", "b"])
    network = timm.create_model("resnet18").eval()
    network.load_state_dict(safetensors.torch.load_file(backbone_weights()))
    network.reset_classifier(0)
    pixels = torch.from_numpy(np.stack([decode(f"photos/{name}", 32) for name in names[10:]])).permute(0, 3, 1, 2) / 255
    mean, std = (torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = torch.nn.functional.layer_norm(network((pixels - mean) / std), (512,))
    found = Images(folder="photos", backbone=BACKBONE, size=32, test_env="b").build(0).test["b"].inputs[:]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)

    shutil.move("photos", "renamed")
    Image.new("RGB", (9, 9), "teal").save("renamed/a/dark/new.png")
    extracted, extract = [], feature_cache.Extractor.extract
    monkeypatch.setattr(
        feature_cache.Extractor,
        "extract",
        lambda self, paths, *rest: extracted.extend(paths) or extract(self, paths, *rest),
    )
    assert torch.equal(
        Images(folder="renamed", backbone=BACKBONE, size=32, test_env="b").build(0).test["b"].inputs[:], found
    )
    assert [Path(path).name for path in extracted] == ["new.png"]


def test_a_worker_with_an_empty_cache_gets_backbone_and_features_from_the_run_folder(monkeypatch):
    backbone_weights()
    save_pictures("photos", ["a", "b"])
    data = Images(folder="photos", backbone=BACKBONE, size=24, test_env="b")
    expected = data.build(0).test["b"].inputs[:]
    share(Path("run"), [weights_path(data.backbone_digest), *data.load(None).feature_cache.files("cpu")])
    monkeypatch.setenv("SHIFTSWEEP_CACHE", "other-node")
    monkeypatch.delattr(feature_cache.Extractor, "extract")
    fetch_shared(Path("run"))
    assert torch.equal(replace(data, backbone="not/reachable").build(0).test["b"].inputs, expected)


def test_a_local_file_is_known_by_its_weights():
    tensors = safetensors.torch.load_file(shutil.copy(backbone_weights(), f"{BACKBONE}.safetensors"))
    assert find_backbone(f"{BACKBONE}.safetensors") == find_backbone(BACKBONE)
    tensors["bn1.bias"] += 1
    safetensors.torch.save_file(tensors, f"{BACKBONE}.safetensors")
    assert find_backbone(f"{BACKBONE}.safetensors") != find_backbone(BACKBONE)


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        ("resnet18.a1_in1q", "--backbone unknown backbone 'resnet18.a1_in1q'"),
        ("gone.safetensors", "gone.safetensors: no such file"),
        ("pickled.pt", "is no safetensors file"),
        ("timm/resnet34.a1_in1k", "download model.safetensors and config.json from"),
    ],
)
def test_a_backbone_that_cannot_be_had_gets_one_line(backbone, cause, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "no-models")
    save_pictures("photos", ["a", "b"])
    torch.save({}, "pickled.pt")
    result = command("compare", "photos", "--backbone", backbone)
    assert (result.exit_code, len(result.stderr.splitlines()), cause in result.stderr) == (2, 1, True), result.stderr


@pytest.mark.parametrize(("finetune", "method"), [(False, "sparse_irm"), (True, "erm")])
def test_an_exported_model_carries_its_backbone(finetune, method, monkeypatch):
    backbone_weights()
    save_pictures("photos", ["a", "b", "c"])
    options = {"backbone": BACKBONE, "size": 32, "finetune": finetune, "steps": 4 if finetune else 20}
    run = compare_here("photos", test_env="c", methods=[method], **options)
    saved = shiftsweep.export(run, "model", refit=False, force=True)
    remove_calibration("model")
    assert shiftsweep.export(run, "refitted", force=True)["train_envs"] == ["a", "b", "c"]
    monkeypatch.setenv("SHIFTSWEEP_CACHE", "elsewhere")
    predictions = shiftsweep.predict("model", "photos/c")
    chances = np.where(predictions.file.str.startswith("light"), predictions.p_light, predictions.p_dark)
    stored = run.metrics.query(f"step == {saved['step']} and split == 'test' and metric == 'loss'").value.item()
    assert -np.log(chances).mean() == pytest.approx(stored, abs=1e-3)
    assert "other weights" not in " ".join(saved["warnings"])
    assert not Path("elsewhere").exists()
