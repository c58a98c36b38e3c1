"""Small files in the formats of the benchmarks' sources."""

import json
import struct

import numpy as np
import torch
from PIL import Image, ImageDraw

from shiftsweep.core.datasets.mnist import FILES


def idx_files(rows=(50, 10), side=28, classes=range(10)):
    random = torch.Generator().manual_seed(0)
    tensors = []
    for count in rows:
        labels = torch.tensor(classes)[torch.arange(count) % len(classes)]
        tensors += [torch.randint(256, (count, side, side), generator=random), labels]
    return {
        name: bytes([0, 0, 8, t.ndim]) + struct.pack(f">{t.ndim}I", *t.shape) + t.byte().numpy().tobytes()
        for name, t in zip(FILES, tensors, strict=True)
    }


def save_idx(folder, rename=lambda name: name, pack=lambda data: data, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in idx_files(**options).items():
        (folder / rename(name)).write_bytes(pack(data))
    return folder


def cifar_arrays():
    """All ten classes. Every pixel of a photo tells its class: it is that number modulo 10."""
    random, arrays = np.random.default_rng(0), {}
    for part, rows in (("train", 300), ("test", 100)):
        arrays[f"y_{part}"] = labels = np.arange(rows) % 10
        arrays[f"x_{part}"] = (10 * random.integers(25, size=(rows, 32, 32, 3)) + labels[:, None, None, None]).astype(
            np.uint8
        )
    return arrays


def save_coco(folder, count=120):
    """Red buses are wide boxes and blue cats tall ones. Each image also has objects that must be passed over."""
    (folder / "train2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    random, images, annotations = np.random.default_rng(0), [], []

    def box(image, category, left, top, width, height, crowd=0):
        right, bottom = left + width, top + height
        corners = [left, top, right, top, right, bottom, left, bottom]
        fields = {"image_id": image, "category_id": category, "area": width * height, "iscrowd": crowd}
        annotations.append(fields | {"id": len(annotations), "segmentation": [corners]})

    for number in range(count):
        is_cat, (left, top) = number % 2, random.integers(20, 60, size=2).tolist()
        width, height = (80, 160) if is_cat else (160, 80)
        photo = Image.new("RGB", (256, 224), "white")
        color = (20, number, 220) if is_cat else (220, number, 20)
        ImageDraw.Draw(photo).rectangle([left - 9, top - 9, left + width + 9, top + height + 9], color)
        photo.save(folder / "train2017" / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 256, "height": 224})
        box(number, 17 if is_cat else 6, left, top, width, height)
        box(number, 6 if is_cat else 17, 0, 0, 100, 101)
        box(number, 1, 0, 0, 200, 200)
        box(number, 6, 0, 0, 200, 200, crowd=1)
    categories = [{"id": 1, "name": "person"}, {"id": 6, "name": "bus"}, {"id": 17, "name": "cat"}]
    path = folder / "annotations" / "instances_train2017.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path
