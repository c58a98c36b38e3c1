"""The paper's other image sets."""

import functools
import hashlib
import http.server
import itertools
import json
import pickle
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from generated import cifar_arrays, save_coco, save_idx
from pycocotools import mask
from torchvision.datasets import CIFAR10

from shiftsweep import InputError
from shiftsweep.core import ColoredMNIST
from shiftsweep.core.datasets import CIFARMNIST, ColoredObject, FullColoredMNIST, Linear
from shiftsweep.core.datasets.cifar_mnist import load_photos

SIZES = {"train_size": 40, "val_size": 10, "test_size": 12}
OBJECTS = ColoredObject(folder="coco", **SIZES)


def tints(inputs):
    return inputs.amax(dim=(2, 3)) / inputs.amax(dim=(1, 2, 3))[:, None]


def test_ten_colours_agree_with_ten_noisy_labels_as_set(tmp_path):
    save_idx(tmp_path / "digits", rows=(30_000, 6000), side=4)
    sizes = {"train_size": 18_000, "val_size": 6000, "test_size": 6000, "folder": "digits"}
    data, clean = (FullColoredMNIST(label_noise=noise, **sizes).build(0) for noise in (0.2, 0))
    first = data.train["env0"]
    palette = torch.stack([tints(first.inputs[first.targets == label]).median(dim=0)[0] for label in range(10)])
    assert (data.task.outputs, len(palette.unique(dim=0))) == (10, 10)

    def colors(inputs):
        return torch.cdist(tints(inputs), palette).argmin(dim=1)

    found = [float((colors(env.inputs) == env.targets).float().mean()) for _, _, env in data.environments()]
    assert found == pytest.approx([0.999, 0.7, 0.999, 0.7, 0.1, 0.1, 0.9], abs=0.02)
    shifts = (first.targets - clean.train["env0"].targets) % 10
    assert (shifts.bincount() / len(shifts)).tolist() == pytest.approx([0.8] + [0.2 / 9] * 9, abs=0.01)
    assert (colors(data.test["reversed"].inputs) != colors(data.test["reversed"].flipped)).all()
    assert torch.equal(colors(data.probe.inputs), data.probe.targets)


@pytest.mark.parametrize(
    "data", [FullColoredMNIST(**SIZES), CIFARMNIST(**SIZES), OBJECTS], ids=lambda data: type(data).__name__
)
def test_only_the_cue_differs_in_flipped_rows_and_no_image_is_in_two_splits(tmp_path, data):
    save_idx(tmp_path, rows=(600, 100))
    np.savez("cifar10.npz", **cifar_arrays())
    save_coco(tmp_path / "coco", count=72)
    splits = data.build(0, tmp_path)
    blind = splits.for_oracle()
    for seen, unseen in ((splits.test["reversed"], blind.test["reversed"]), (splits.probe, blind.probe)):
        assert (seen.inputs != seen.flipped).flatten(1).any(dim=1).all()
        assert torch.equal(unseen.inputs, unseen.flipped)
    images = {}
    for split, _, environment in blind.environments():
        images.setdefault(split, set()).update(row.numpy().tobytes() for row in environment.inputs)
    assert [len(distinct) for distinct in images.values()] == [40, 10, 10, 12]
    assert not any(first & second for first, second in itertools.combinations(images.values(), 2))


def test_the_linear_oracle_loses_the_spurious_features_alone():
    data = Linear(noise_features=3, spurious_features=2).build(0)
    seen, blind = data.train["env0"], data.for_oracle().train["env0"]
    is_spurious = torch.corrcoef(torch.cat([seen.targets[None], seen.inputs.T]))[0, 1:] > 0.9
    assert int(is_spurious.sum()) == 2
    assert torch.equal(blind.inputs, seen.inputs * ~is_spurious)


def test_other_images_in_mnists_format_may_have_any_size_prefix_and_classes(tmp_path):
    def rename(name):
        return "emnist-letters-" + name.replace("t10k", "test")

    save_idx(tmp_path / "letters" / "raw", rename, rows=(60, 12), side=10, classes=[3, 20, 21, 40])
    full, halves = (
        kind(folder="letters", label_noise=0, **SIZES).build(0) for kind in (FullColoredMNIST, ColoredMNIST)
    )
    assert (full.input_shape, full.task.outputs) == ((3, 5, 5), 4)
    assert full.test["reversed"].targets.bincount().tolist() == [3] * 4
    assert torch.equal(halves.test["reversed"].targets.bool(), full.test["reversed"].targets < 2)


def test_a_folder_of_images_that_cannot_serve_is_named(tmp_path):
    folder, data = save_idx(tmp_path / "own", classes=range(11)), ColoredMNIST(folder="own", **SIZES)
    with pytest.raises(InputError, match=r"train-labels.*classes is 11, and must be from 2 to 10"):
        data.build(0)
    save_idx(folder, lambda name: "more-" + name)
    with pytest.raises(InputError, match="own: it has both more-train-images"):
        data.build(0)
    with pytest.raises(InputError, match="it has no train-images"):
        ColoredMNIST(folder=".").build(0)


def test_cifar_mnist_has_a_digit_that_agrees_above_a_photo_of_its_class(tmp_path):
    digits = save_idx(tmp_path, rows=(600, 100))
    np.savez("photos.npz", **cifar_arrays())
    settings = SIZES | {"photos": "photos.npz", "label_noise": 0, "train_agreement": (1.0,), "test_agreement": 0}
    data = CIFARMNIST(**settings).build(0, tmp_path)
    sources = {part: (digits / f"{part}-images-idx3-ubyte").read_bytes()[16:] for part in ("train", "t10k")}
    for part, environment in (("train", data.train["env0"]), ("t10k", data.test["reversed"])):
        pixels = data.show(environment.inputs).mul(255).round().byte()
        assert (pixels.shape[1:], float(environment.targets.float().mean())) == ((3, 64, 32), 0.5)
        assert ((pixels[:, :, 32:] % 10).flatten(1) == 1 + 8 * environment.targets[:, None]).all()
        shown = [sources[part].index(row[0, 2:30, 2:30].numpy().tobytes()) // 784 % 10 for row in pixels]
        assert shown == (environment.targets if part == "train" else 1 - environment.targets).tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda name, values: values.transpose(0, 3, 1, 2) if name[0] == "x" else values[:, None],
        lambda name, values: values.transpose(0, 3, 1, 2).reshape(-1, 3072) if name[0] == "x" else values * 1.0,
    ],
)
def test_photos_as_people_save_them_are_the_same(tmp_path, change):
    np.savez("clean.npz", **cifar_arrays())
    np.savez_compressed("other.npz", **{name.upper(): change(name, values) for name, values in cifar_arrays().items()})
    torch.testing.assert_close(load_photos("other.npz", tmp_path), load_photos("clean.npz", tmp_path))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x_test": np.zeros((100, 32, 32, 3))}, "x_test is float64"),
        ({"y_train": np.arange(7)}, "y_train must have one number for each of the 300"),
        ({"y_test": np.full(100, 9)}, "y_test needs both"),
        ({"y_test": np.array([{}])}, "never unpickled"),
    ],
)
def test_unusable_photos_are_named(tmp_path, changes, cause):
    np.savez("cifar.npz", **cifar_arrays() | changes)
    with pytest.raises(InputError, match=f"cifar.npz.*{cause}"):
        load_photos(None, tmp_path)


def test_torchvisions_cifar_is_downloaded_once_and_an_altered_batch_is_not_unpickled(tmp_path, monkeypatch):
    arrays, batches = cifar_arrays(), Path("cifar-10-batches-py")
    np.savez("clean.npz", **arrays)
    batches.mkdir()

    def saved(name, content):
        (batches / name).write_bytes(pickle.dumps(content))
        return [name, hashlib.md5((batches / name).read_bytes()).hexdigest()]

    for part in ("train", "test"):
        content = {"data": arrays[f"x_{part}"].transpose(0, 3, 1, 2).reshape(-1, 3072), "labels": arrays[f"y_{part}"]}
        monkeypatch.setattr(CIFAR10, f"{part}_list", [saved(part, content)])
    monkeypatch.setitem(CIFAR10.meta, "md5", saved("batches.meta", {"label_names": list("abcdefghij")})[1])
    with tarfile.open(CIFAR10.filename, "w:gz") as archive:
        archive.add(batches)
    monkeypatch.setattr(CIFAR10, "tgz_md5", hashlib.md5(Path(CIFAR10.filename).read_bytes()).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(CIFAR10, "url", f"http://127.0.0.1:{server.server_port}/{CIFAR10.filename}")
        first = load_photos(None, tmp_path / "data")
        server.shutdown()
    for photos in (load_photos(None, tmp_path / "data"), load_photos("clean.npz", tmp_path)):
        torch.testing.assert_close(photos, first)
    (batches / "test").write_bytes(b"cos\nmkdir\n(S'unpickled'\ntR.")
    with pytest.raises(InputError, match="not the official one"):
        load_photos(str(batches), tmp_path)
    assert not Path("unpickled").exists()


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document), encoding="utf-8-sig")


def test_each_coco_image_gives_its_largest_object_on_a_plain_background(tmp_path):
    path = save_coco(tmp_path / "coco", count=72)
    data = ColoredObject(folder="coco", label_noise=0.5, test_agreement=0, **SIZES).build(0)
    test = data.test["aligned"]
    pixels = test.inputs.mul(255).round().permute(0, 2, 3, 1)
    backgrounds = torch.tensor([[96, 96, 96], [0, 96, 0]])[test.targets][:, None, None]
    is_object = (pixels != backgrounds).any(dim=3)
    assert is_object.float().mean(dim=(1, 2)).tolist() == pytest.approx([80 * 160 / 256 / 224] * 12, abs=0.025)
    is_blue = pixels[..., 2] > pixels[..., 0] + 100
    assert torch.equal(is_blue & is_object, is_object & test.targets.bool()[:, None, None])

    def as_run_lengths(document):
        for item in document["annotations"]:
            packed = mask.merge(mask.frPyObjects(item["segmentation"], 224, 256))
            item["segmentation"] = packed | {"counts": packed["counts"].decode()}
        document["annotations"].reverse()

    edit(path, as_run_lengths)
    assert OBJECTS.build(0).digest() == data.digest()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document: document.pop("categories"), "json: not COCO's format of instances: 'categories' is missing"),
        (lambda document: document["images"][0].update(file_name="lost.jpg"), "lost.jpg: cannot be read"),
        (lambda document: document["images"][0].update(width=9), "0.jpg: it is 256×224, but"),
        (lambda document: document["annotations"][0].update(segmentation=[[1e9] * 6]), "annotation 0 has no usable"),
        (lambda document: None, "72 objects are needed, and .* has 2"),
    ],
)
def test_a_fault_in_a_coco_folder_is_named(tmp_path, change, cause):
    edit(save_coco(tmp_path / "coco", count=2), change)
    with pytest.raises(InputError, match=cause):
        OBJECTS.build(0)
