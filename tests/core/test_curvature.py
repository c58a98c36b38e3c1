"""Eigenpairs from products alone, against a dense float64 Hessian."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import model_problem
from torch import nn

from shiftsweep.core.ridge import ModelProblem
from shiftsweep.core.ridge.curvature import Curvature
from shiftsweep.core.ridge.eigenpairs import find_ridges, fix_sign, track
from shiftsweep.core.ridge.settings import RidgeSettings


def dense_pairs(theta):
    return torch.linalg.eigh(torch.autograd.functional.hessian(model_problem(dtype=torch.float64).loss, theta.double()))


def ridges_of(loss, theta, **given):
    return find_ridges(Curvature(loss, theta), RidgeSettings(**given), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("hessian", ["exact", "approximate"])
def test_ridges_are_the_most_negative_eigenpairs(hessian):
    problem = model_problem()
    found = ridges_of(problem.loss, problem.initial(), hessian=hessian, ridges=4, lanczos_steps=40)
    values, columns = dense_pairs(problem.initial())
    assert found.values == pytest.approx(values[:4].tolist(), rel=1e-4)
    expected = torch.stack([fix_sign(column) for column in columns.T[:4]])
    torch.testing.assert_close(found.vectors.double(), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("way", [{"hessian": "exact"}, {"tracking": "lanczos"}, {"tracking": "gradient"}])
@pytest.mark.parametrize("index", [0, 2])
def test_a_tracked_ridge_is_the_eigenvector_of_greatest_overlap(way, index):
    problem = model_problem()
    previous = -dense_pairs(problem.initial())[1][:, index].float()
    theta = problem.initial() + 0.02 * previous
    value, vector = track(
        Curvature(problem.loss, theta), previous, RidgeSettings(**way, residual=1e-4, tracking_products=5000)
    )
    values, columns = dense_pairs(theta)
    nearest = (previous.double() @ columns).abs().argmax()
    # The paper's update is slow to tell close eigenvalues apart.
    tolerance = 1e-3 if way.get("tracking") == "gradient" else 1e-4
    assert value == pytest.approx(float(values[nearest]), rel=tolerance)
    assert abs(vector.double() @ columns[:, nearest]) > 1 - 10 * tolerance
    assert vector @ previous > 0


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([-3.0, -1.0, -0.5, 0.0, 2.0]), min_size=1, max_size=12),
    st.sampled_from(["exact", "approximate"]),
)
def test_repeated_eigenvalues_are_all_found_or_grouped(values, hessian):
    size = len(values)
    turn = torch.linalg.qr(torch.randn(size, size, generator=torch.Generator().manual_seed(size)).double())[0]
    matrix = turn @ torch.tensor(values).double().diag() @ turn.T
    negative = sorted(value for value in values if value < 0)
    for tolerance, expected in ((0.0, negative), (0.01, sorted(set(negative)))):
        found = ridges_of(
            lambda x: x @ matrix @ x / 2,
            torch.zeros(size).double(),
            hessian=hessian,
            ridges=12,
            group_tolerance=tolerance,
        )
        assert found.values == pytest.approx(expected)
        torch.testing.assert_close(found.vectors @ matrix, torch.tensor(expected).double()[:, None] * found.vectors)


def test_attention_has_a_hessian():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.TransformerEncoderLayer(4, 2, 4, activation="gelu", batch_first=True), nn.Flatten()
    ).double()
    rows = (torch.randn(5, 3, 4).double(), torch.randn(5, 12).double())
    problem = ModelProblem(model, nn.functional.mse_loss, rows, rows)
    theta = problem.initial()
    step = 1e-5 * torch.randn_like(theta)
    change = Curvature(problem.loss, theta + step).gradient - Curvature(problem.loss, theta - step).gradient
    torch.testing.assert_close(2 * Curvature(problem.loss, theta)(step), change, atol=1e-10, rtol=1e-4)
