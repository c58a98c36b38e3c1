"""What is cached of images and backbones is checked before it is used."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import command, compare_here, train_here
from pictures import save_pictures

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core.models import backbone_weights
from shiftsweep.core.models.backbone_weights import find_backbone, open_backbone, weights_path
from shiftsweep.errors import SweepError
from shiftsweep.results.store.records import TrialPlan
from shiftsweep.sweeps.data import images
from shiftsweep.sweeps.data.feature_cache import Extractor, FeatureCache
from shiftsweep.sweeps.data.images import Images
from shiftsweep.sweeps.deploy.model_file import network_of, read_model
from shiftsweep.sweeps.worker import building
from shiftsweep.sweeps.worker.shared_cache import fetch_shared, share

BACKBONE = "test_resnet.safetensors"
DATA = {"name": "images", "folder": "photos", "test_env": "b"}
SPEC = {"data": DATA, "model": {"width": 4}, "train": {"steps": 2}, "methods": ["erm"], "seeds": 1}
ON_FEATURES = SPEC | {"data": DATA | {"backbone": BACKBONE, "size": 16}}


@pytest.fixture(autouse=True)
def _photos(monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", "cache")
    save_pictures("photos", ["a", "b"])


@pytest.fixture
def data():
    import timm

    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), BACKBONE)
    return Images(folder="photos", backbone=BACKBONE, size=16, test_env="b")


def flip(path, place=-9):
    content = bytearray(Path(path).read_bytes())
    content[place] ^= 1
    Path(path).write_bytes(content)


def new_cache(data_set):
    return FeatureCache(data_set.extractor, data_set.hashes)


def test_an_image_that_is_edited_during_extraction_leaves_nothing_in_the_cache(data, monkeypatch):
    edited, extract = Path("photos/a/dark/0.png"), Extractor.extract
    right = edited.read_bytes()

    def edit_first(*arguments):
        shutil.copy("photos/a/light/0.png", edited)
        return extract(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "extract", edit_first)
        with pytest.raises(SweepError, match=r"a/dark/0.png: it has changed since the sweep was planned"):
            train_here(ON_FEATURES, "run")
    edited.write_bytes(right)
    assert train_here(ON_FEATURES, "run")[0].ok
    data_set = data.load(None)
    expected = data_set.extractor.extract(data_set.paths(np.arange(20)), data_set.hashes, "cpu")
    assert np.array_equal(new_cache(data_set).read("cpu"), expected)


def test_an_image_that_is_edited_during_training_is_not_trained_on():
    rows = Images(folder="photos", size=8, test_env="b").build(0).test["b"].inputs
    shutil.copy("photos/b/light/0.png", "photos/b/dark/0.png")
    with pytest.raises(InputError, match=r"b/dark/0.png: it has changed"):
        rows[:]


def test_a_flipped_bit_anywhere_in_cached_features_has_them_extracted_again(data):
    expected, data_set = data.build(0).test["b"].inputs[:], data.load(None)
    (path,) = new_cache(data_set).files("cpu")
    whole = path.read_bytes()
    for place in [*range(0, 400, 3), -9]:
        path.write_bytes(whole)
        flip(path, place)
        assert new_cache(data_set).files("cpu") == []
    assert torch.equal(replace(data, skip_unreadable=True).build(0).test["b"].inputs[:], expected)
    assert path.read_bytes() == whole


def test_a_trial_gets_the_features_of_its_own_device(data, monkeypatch):
    cache = new_cache(data.load(None))
    cache.write(np.arange(20), np.full((20, cache.extractor.feature_count), 7, np.float32), "cuda")
    assert (cache.read("cpu") == 7).all()  # Enough to export a GPU's trial.
    plan = TrialPlan(train_here(ON_FEATURES, "run")[1][0].config, 0, "erm")
    monkeypatch.setattr(building, "to_device", lambda splits, *_: splits)
    on_cpu, on_gpu = (building.build_splits(plan, Path(), device=kind).test["b"].inputs for kind in ("cpu", "cuda"))
    assert ((on_cpu == 7).any(), (on_gpu == 7).all()) == (False, True)


def test_features_are_in_float32_whatever_the_caller_has_chosen(data):
    data_set = data.load(None)
    first = data_set.paths(np.arange(2)), data_set.hashes[:2], "cpu"
    with torch.autocast("cpu"):
        found = data_set.extractor.extract(*first)
    assert np.array_equal(found, data_set.extractor.extract(*first))


def test_bf16_features_have_their_own_cache_and_trials_and_are_those_of_the_exported_model(data):
    overrides = {"methods": ["linear"], "seeds": 1}
    run = compare_here(
        "photos", overrides=overrides, test_env="b", backbone=BACKBONE, size=16, backbone_precision="bf16"
    )
    config = run.cells[0].done[0].plan.config
    settings = config.data.settings | {"backbone_precision": None}
    assert config.key != replace(config, data=replace(config.data, settings=settings)).key
    assert new_cache(data.load(None)).read("cpu") is None
    full = data.load(None).feature_cache.complete("cpu", data.load(None).paths)
    data_set = replace(data, backbone_precision="bf16").load(None)
    trained_on = new_cache(data_set).read("cpu")
    shiftsweep.export(run, "model", refit=False, force=True)
    with torch.no_grad():
        found = network_of(read_model("model"))[0](
            data_set.extractor.inputs(data_set.paths(np.arange(20)), data_set.hashes)
        )
    assert (found - trained_on).norm() < 0.1 * (full - trained_on).norm()
    with pytest.raises(InputError, match="trained on bf16 features"):
        shiftsweep.export(run, "model.onnx", refit=False, force=True, onnx=True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["bf16"], "needs a frozen backbone"),
        (["bf16", "--backbone", BACKBONE, "--finetune"], "needs a frozen backbone"),
        (["int8", "--backbone", BACKBONE], "bf16"),
    ],
)
def test_a_precision_that_cannot_be_had_gets_one_line(data, flags, cause):
    result = command("compare", "photos", "--backbone-precision", *flags)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, "--backbone-precision" in line, cause in line) == (2, True, True), line


def test_a_damaged_backbone_is_replaced_from_its_source_or_from_the_run_folder(data):
    path = weights_path(data.backbone_digest)
    whole = path.read_bytes()
    for place in (3, whole.index(b"0.5"), -9):
        flip(path, place)
        assert open_backbone(BACKBONE, data.backbone_digest)[1].read_bytes() == whole
    share(Path("run"), [path])
    flip(f"run/cache/backbones/{path.name}")
    share(Path("run"), [path])
    flip(path)
    fetch_shared(Path("run"))
    assert path.read_bytes() == whole


def test_a_damaged_download_is_downloaded_again(data, monkeypatch):
    config = '{"architecture": "test_resnet", "pretrained_cfg": {"mean": [0,0,0], "std": [1,1,1], "input_size": [16]}}'
    Path("config.json").write_text(config)
    blob = Path(shutil.copy(BACKBONE, hashlib.sha256(Path(BACKBONE).read_bytes()).hexdigest()))
    Path("model.safetensors").symlink_to(blob)
    flip(blob)

    def download(repository, name, force_download):
        return shutil.copy(BACKBONE, name) if force_download else name

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda repository, name: name)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr(backbone_weights, "_download", backbone_weights._download.__wrapped__)
    assert find_backbone("someone/network") == find_backbone(shutil.copy(BACKBONE, "whole.safetensors"))


def test_a_damaged_list_of_unreadable_images_is_not_believed():
    Path("photos/a/dark/2.png").write_bytes(b"")
    assert len(Images(folder="photos", size=8, skip_unreadable=True).load(None).names) == 19
    (note,) = Path("cache/unreadable").iterdir()
    flip(note, 2)
    assert len(Images(folder="photos", size=9, skip_unreadable=True).load(None).names) == 19


def test_a_run_folder_keeps_the_default_size_that_it_was_made_with(monkeypatch):
    (first,) = train_here(SPEC, "run")[1]
    monkeypatch.setitem(images.DEFAULT_SIZES, "without_backbone", 8)
    (continued,) = train_here("run", "run", {"seeds": 2})[1]
    (new,) = train_here(SPEC, "other")[1]
    assert [plan.config.data.settings["size"] for plan in (first, continued, new)] == [64, 64, 8]
