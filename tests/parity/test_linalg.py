"""sh.linalg against torch.linalg: values and gradients."""

import pytest
import torch
from harness import compare


def create_well_conditioned(*shape):
    """The singular values are well separated, and far from zero."""
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    return 0.3 * noise + torch.eye(*shape[-2:]) * (2 + torch.arange(shape[-1]))


def create_positive_definite(*shape):
    a = create_well_conditioned(*shape)
    return a @ a.mT


CASES = [
    ("solve(a, b)", "solve(a, b)", {"a": create_well_conditioned(5, 5), "b": (5, 3)}),
    ("solve(a, b)", "solve(a, b)", {"a": create_well_conditioned(2, 4, 4), "b": (4,)}),
    ("solve(a, b)", "solve(a, b)", {"a": create_well_conditioned(2, 4, 4), "b": (2, 4)}),
    ("solve(a, b)", "solve(a, b)", {"a": create_well_conditioned(2, 1, 4, 4), "b": (3, 4, 2)}),
    (
        "solve(a, b, {left = false})",
        "solve(a, b, left=False)",
        {"a": create_well_conditioned(4, 4), "b": (2, 3, 4)},
    ),
    ("inv(a)", "inv(a)", {"a": create_well_conditioned(2, 6, 6)}),
    ("cholesky(a)", "cholesky(a)", {"a": create_positive_definite(2, 5, 5)}),
    ("cholesky(a, {upper = true})", "cholesky(a, upper=True)", {"a": create_positive_definite(4, 4)}),
    ("qr(a)", "qr(a)", {"a": (2, 6, 4)}),
    ("qr(a)", "qr(a)", {"a": create_well_conditioned(3, 5)}),
    ("qr(a, 'complete')", "qr(a, 'complete')", {"a": create_well_conditioned(4, 4)}),
    ("householder_product(a, t)", "householder_product(a, t)", {"a": (2, 5, 3), "t": (2, 3)}),
    ("householder_product(a, t)", "householder_product(a, t)", {"a": (4, 4), "t": torch.tensor([0.0, 0.7])}),
    ("matrix_exp(a)", "matrix_exp(a)", {"a": (2, 5, 5)}),
    ("matrix_exp(a * 0.01)", "matrix_exp(a * 0.01)", {"a": (3, 3)}),
    ("matrix_exp(a - a.mT)", "matrix_exp((a - a.mT).double()).float()", {"a": (40, 40)}),
    ("eigvalsh(a)", "eigvalsh(a)", {"a": create_well_conditioned(2, 4, 4)}),
    ("eigvalsh(a, 'U')", "eigvalsh(a, 'U')", {"a": create_well_conditioned(4, 4)}),
    ("svdvals(a)", "svdvals(a)", {"a": (2, 5, 3)}),
    ("svdvals(a)", "svdvals(a)", {"a": torch.eye(3)}),
]


@pytest.mark.parametrize(("lua", "python", "inputs"), CASES)
def test_function(lua, python, inputs):
    compare(f"sh.linalg.{lua}", f"torch.linalg.{python}", **inputs)


@pytest.mark.parametrize("upper", [True, False])
@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize("unit", [True, False])
def test_solve_triangular(upper, left, unit):
    options = f"upper = {upper}, left = {left}, unitriangular = {unit}"
    compare(
        f"sh.linalg.solve_triangular(a, b, {{{options.lower()}}})",
        f"torch.linalg.solve_triangular(a, b, {options})",
        a=create_well_conditioned(4, 4),
        b=(2, 4, 4),
    )


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4)])
def test_without_gradients(shape):
    compare("sh.geqrf(a)", "torch.geqrf(a)", grad=False, a=shape)
    for mode in ("complete", "r"):
        compare(f"sh.linalg.qr(a, '{mode}')", f"torch.linalg.qr(a, '{mode}')", grad=False, a=shape)


def test_eigenvectors():
    """The sign of a vector is arbitrary, so each is compared through its products with its first element."""

    def oracle(a):
        values, vectors = torch.linalg.eigh(a + a.mT)
        return values, vectors * vectors[..., :1, :]

    compare(
        "local w, v = sh.linalg.eigh(a + a.mT) return w, v * v:narrow(-2, 1, 1)",
        oracle,
        a=create_well_conditioned(2, 4, 4),
    )


@pytest.mark.parametrize("shape", [(4, 4), (2, 6, 3), (3, 5)])
@pytest.mark.parametrize("full", [True, False])
def test_singular_vectors(shape, full):
    count = min(shape[-2:])

    def oracle(a):
        u, s, vh = torch.linalg.svd(a, full)
        u, vh = u[..., :count], vh[..., :count, :]
        return u * u[..., :1, :], s, u[..., :1, :].mT * vh

    lua = f"""local u, s, vh = sh.linalg.svd(a, {str(full).lower()})
        u, vh = u:narrow(-1, 1, {count}), vh:narrow(-2, 1, {count})
        return u * u:narrow(-2, 1, 1), s, u:narrow(-2, 1, 1).mT * vh"""
    compare(lua, oracle, a=create_well_conditioned(*shape))
