"""Small folders of images, and the one real backbone that the tests use."""

import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

BACKBONE = "resnet18.a1_in1k"


def backbone_weights():
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        where = f"timm/{BACKBONE}", "model.safetensors"
        return try_to_load_from_cache(*where) or hf_hub_download(*where)
    except Exception:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs the Hugging Face hub")


def save_pictures(root, folders, count=5):
    """That many dark and light ones in each folder. Returns their paths from `root`."""
    names = [
        f"{folder}/{label}/{number}.png".lstrip("/")
        for folder in folders
        for label in ("dark", "light")
        for number in range(count)
    ]
    for name in names:
        pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 100, (12, 10, 3)) + 150 * (
            "light" in name
        )
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(Path(root, name))
    return names
