"""A frozen backbone's fast arithmetic, against the plain layers."""

import pytest
import torch
from torch.nn.functional import layer_norm, linear, scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from shiftsweep.core.models import backbone, products
from shiftsweep.core.models.backbone import Architecture, Backbone
from shiftsweep.core.models.products import frozen_arithmetic

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _onednn_on_any_processor(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_WORK", 0)
    monkeypatch.setattr(products, "prefers_onednn", torch.backends.mkldnn.is_available)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet"])
@torch.no_grad()
def test_features_are_those_of_the_plain_network_in_one_pass(name, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(backbone, "_MOST_PIXELS", 2 * 32**2)
    model = Backbone(Architecture(name, [0.5] * 3, [0.5] * 3, 32, has_fixed_size="vit" in name), 32, frozen=True).eval()
    pixels = torch.rand(5, 3, 32, 32)
    expected = layer_norm(model._features(pixels), [model.feature_count])
    torch.testing.assert_close(model(pixels), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model(pixels.double()), expected.double(), atol=1e-4, rtol=0)
    model.precision = "bf16"
    halved = model(pixels)
    assert halved.dtype == torch.float32
    assert 1e-4 < (halved - expected).norm() / expected.norm() < 0.05


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_linear_layers_go_to_onednn_unless_they_need_gradients():
    inputs, weight = torch.randn(3, 5, 4).transpose(0, 1), torch.randn(4, 6).T.requires_grad_()
    expected = linear(inputs, weight)
    for has_gradients in (False, True):
        with (
            torch.set_grad_enabled(has_gradients),
            FlopCounterMode(display=False) as counter,
            frozen_arithmetic(CPU, None),
        ):
            found = linear(input=inputs, weight=weight)
        torch.testing.assert_close(found, expected)
        assert (counter.get_total_flops() > 0) == has_gradients  # It counts the plain products alone.


@pytest.mark.parametrize(
    "options",
    [{}, {"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}, {"scale": 2.0}, {"attn_mask": torch.eye(7) > 0}],
)
def test_attention_in_bf16_heeds_its_options(options):
    parts = torch.randn(3, 2, 2, 7, 8, generator=torch.Generator().manual_seed(0))
    with frozen_arithmetic(CPU, "bf16"):
        found = scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(found.float(), scaled_dot_product_attention(*parts, **options), atol=0.06, rtol=0)
