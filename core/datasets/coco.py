"""Cutting single objects out of a folder in COCO's format."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shiftsweep.errors import InputError, one_line
from shiftsweep.extras import require_extra
from shiftsweep.size_limits import check_pixels

ANNOTATIONS = "annotations/instances_train2017.json"
IMAGES = "train2017"
MAX_BYTES = 2**31
SIDE = 32

Record = dict[str, Any]


def read_objects(folder: Path, limits: Mapping[str, int], min_area: int) -> tuple[Tensor, list[str]]:
    """The largest object of each image, with at most `limits` of each category, and the category of each.

    An object is bytes of shape (4, 32, 32): red, green, blue, and 1 where the object is.
    """
    require_extra("coco", "reading COCO")
    path = folder / ANNOTATIONS
    document = _read_json(path)
    try:
        chosen = _choose(document, limits, min_area)
    except (KeyError, TypeError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{path}: not COCO's format of instances: {fault}") from error
    if not chosen:
        raise InputError(f"{path}: no object has {min_area:,} pixels and is one of {', '.join(limits)}")
    objects = [_cut_out(folder, image, annotation) for _, image, annotation in chosen]
    return torch.stack(objects), [category for category, _, _ in chosen]


def _read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: it may have at most {MAX_BYTES:,} bytes")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({one_line(error)})") from error


def _choose(document: Record, limits: Mapping[str, int], min_area: int) -> list[tuple[str, Record, Record]]:
    names = {category["id"]: str(category["name"]).strip().lower() for category in document["categories"]}
    images = {image["id"]: image for image in document["images"]}
    wanted = [
        item
        for item in document["annotations"]
        if names.get(item["category_id"]) in limits and not item.get("iscrowd") and item["area"] >= min_area
    ]
    largest = {item["image_id"]: item for item in sorted(wanted, key=lambda item: (item["area"], item["id"]))}
    counts: Counter[str] = Counter()
    chosen = []
    for image_id in sorted(largest):
        category = names[largest[image_id]["category_id"]]
        counts[category] += 1
        if counts[category] <= limits[category]:
            chosen.append((category, images[image_id], largest[image_id]))
    return chosen


def _cut_out(folder: Path, image: Record, annotation: Record) -> Tensor:
    path = folder / IMAGES / str(image.get("file_name"))
    try:
        with Image.open(path) as opened:
            check_pixels(*opened.size)
            (width, height), photo = opened.size, opened.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as an image ({one_line(error)})") from error
    if (image.get("width", width), image.get("height", height)) != (width, height):
        listed = f"{image.get('width')}×{image.get('height')}"
        raise InputError(f"{path}: it is {width}×{height}, but its annotations are for {listed}")
    try:
        outline = Image.fromarray(255 * _decode(annotation["segmentation"], height, width))
    except Exception as error:  # pycocotools raises the bare class.
        place = f"{folder / ANNOTATIONS}: annotation {annotation['id']}"
        raise InputError(f"{place} has no usable segmentation ({one_line(error)})") from error
    is_inside = np.array(outline.resize((SIDE, SIDE), Image.Resampling.BOX)) >= 128
    return torch.from_numpy(np.dstack([np.array(photo), is_inside])).permute(2, 0, 1)


def _decode(segmentation: Any, height: int, width: int) -> Any:
    from pycocotools import mask

    # pycocotools trusts these numbers, and allocates or writes by them.
    if isinstance(segmentation, list):
        polygons = [points for points in segmentation if len(points) >= 6]
        if not polygons or not all(abs(value) <= 2 * max(height, width) for points in polygons for value in points):
            raise ValueError("it needs a polygon of three points or more, within the image")
        return mask.decode(mask.merge(mask.frPyObjects(polygons, height, width)))
    if list(segmentation["size"]) != [height, width]:
        raise ValueError(f"its size is not the image's, {height} rows of {width}")
    is_packed = isinstance(segmentation["counts"], str)
    return mask.decode(segmentation if is_packed else mask.frPyObjects(segmentation, height, width))
