"""The distributions of sh.nn.init, and of each layer's default weights, against PyTorch's."""

import pytest
import torch
from harness import run_lua
from layer_checks import format_lua_arguments


def assert_same_distribution(actual, expected):
    quantiles = torch.linspace(0.02, 0.98, 25)
    deviation = expected.std().item()
    torch.testing.assert_close(
        actual.quantile(quantiles), expected.detach().quantile(quantiles), rtol=0, atol=0.08 * deviation
    )


@pytest.mark.parametrize(
    ("name", "args", "key"),
    [
        ("Linear", (300, 200), "weight"),
        ("Linear", (3, 60000), "bias"),
        ("Conv1d", (100, 120, 5), "weight"),
        ("Conv2d", (60, 200, 3, 1, 0, 1, 2), "weight"),
        ("Conv2d", (2, 60000, 2), "bias"),
        ("Embedding", (300, 200), "weight"),
        ("ConvTranspose2d", (60, 100, 3), "weight"),
        ("ConvTranspose1d", (2, 60000, 2), "bias"),
        ("MultiheadAttention", (240, 2), "in_proj_weight"),
        ("MultiheadAttention", (240, 2), "out_proj.weight"),
        ("MultiheadAttention", (240, 2, 0, True, False, False, 300), "k_proj_weight"),
    ],
)
def test_default_initialization(name, args, key):
    torch.manual_seed(0)
    results = run_lua(f"return sh.nn.{name}({format_lua_arguments(*args)}):state_dict()")
    assert_same_distribution(results[key], getattr(torch.nn, name)(*args).state_dict()[key])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-2, 3)),
        ("normal_", (1, 3)),
        ("trunc_normal_", ()),
        ("trunc_normal_", (1, 2, 0, 1.5)),
        ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (0, 1, 1.5, 6)),
        ("orthogonal_", (2,)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", ()),
        ("kaiming_uniform_", (2, "fan_out")),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("kaiming_normal_", (0, "fan_in", "selu")),
    ],
)
def test_initializer(name, args):
    torch.manual_seed(0)
    call = ", ".join(filter(None, ["x", format_lua_arguments(*args)]))
    results = run_lua(f"return {{x = sh.nn.init.{name}({call})}}", {"x": torch.zeros(200, 50, 6)})
    assert_same_distribution(results["x"], getattr(torch.nn.init, name)(torch.zeros(200, 50, 6), *args))
