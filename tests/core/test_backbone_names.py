"""Which repository a name of timm stands for. A folder plays the hub's cache."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from shiftsweep.core.models.backbone_weights import find_backbone, open_backbone
from shiftsweep.errors import SettingError


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("rdnet_tiny", "naver-ai/rdnet_tiny.nv_in1k"),
        ("vit_base_patch16_clip_quickgelu_224.openai", "timm/vit_base_patch16_clip_224.openai"),
    ],
)
def test_the_weights_come_from_where_timm_says_and_the_model_is_the_named_one(name, repository, monkeypatch):
    Path(repository).mkdir(parents=True)
    safetensors.torch.save_file({"weight": torch.ones(1)}, f"{repository}/model.safetensors")
    Path(repository, "config.json").write_text(json.dumps({"architecture": "vit_base_patch16_clip_224"}))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *parts: "/".join(parts))
    assert open_backbone(name, find_backbone(name))[0].name == name.partition(".")[0]


def test_a_model_whose_weights_are_not_on_the_hub_is_refused(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *parts: "/".join(parts))
    with pytest.raises(SettingError, match="no weights of gcvit_tiny on the Hugging Face hub"):
        find_backbone("gcvit_tiny")
