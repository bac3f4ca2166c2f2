"""Chains and weight norm: values, gradients, and state dicts in both directions."""

import pytest
import torch
from harness import assert_close, run_lua
from torch import nn
from torch.nn.utils import parametrizations, parametrize

PARAMETRIZATIONS = """
local nn, register = sh.nn, sh.parametrize.register_parametrization
local Gain = nn.Module:extend "Gain"
function Gain:init() self.gain = nn.Parameter(sh.ones(1)) end
function Gain:forward(w) return w * self.gain end
local Sum = nn.Module:extend "Sum"
function Sum:forward(a, b) return a + b:tanh() end
function Sum:right_inverse(w) return { w, w * 0 } end
local function symmetric(w) return w:triu() + w:triu(1):t() end
"""

RUN = """
local state = {}
for name, tensor in pairs(inputs) do state[name] = name ~= "x" and tensor or nil end
layer:load_state_dict(state)
local y = layer(x)
y:sin():sum():backward()
local results = layer:state_dict()
for name, parameter in layer:named_parameters() do results["gradient of " .. name] = parameter.grad end
results.y = y:detach()
return results
"""


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, w):
        return w * self.gain


class Sum(nn.Module):
    def forward(self, a, b):
        return a + b.tanh()

    def right_inverse(self, w):
        return w.clone(), w * 0


class Symmetric(nn.Module):
    def forward(self, w):
        return w.triu() + w.triu(1).t()


def create_parametrized_layer(*chain):
    layer = nn.Linear(4, 4)
    for parametrization in chain:
        parametrize.register_parametrization(layer, "weight", parametrization)
    return layer


def check_layer(lua, layer, input_shape):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
    x = torch.randn(input_shape)
    y = layer(x)
    y = y[0] if isinstance(y, tuple) else y
    y.sin().sum().backward()
    expected = {"y": y, **layer.state_dict()}
    expected |= {f"gradient of {name}": parameter.grad for name, parameter in layer.named_parameters()}

    results = run_lua(f"{PARAMETRIZATIONS} local layer = {lua} {RUN}", {"x": x, **layer.state_dict()})
    assert sorted(results) == sorted(expected)
    for name, value in expected.items():
        assert_close(results[name], value, name, atol=1e-4)
    layer.load_state_dict({name: results[name] for name in layer.state_dict()})


def test_chain_of_function_and_module():
    lua = 'register(register(nn.Linear(4, 4), "weight", symmetric), "weight", Gain())'
    check_layer(lua, create_parametrized_layer(Symmetric(), Gain()), (3, 4))


def test_several_originals():
    lua = 'register(register(nn.Linear(4, 4), "weight", Sum()), "weight", Gain())'
    check_layer(lua, create_parametrized_layer(Sum(), Gain()), (3, 4))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("dim", [0, 1, 2, None])
@pytest.mark.parametrize(
    ("name", "apply", "implied"),
    [
        ("weight_norm", nn.utils.weight_norm, False),
        ("weight_norm", nn.utils.weight_norm, True),
        ("parametrizations.weight_norm", parametrizations.weight_norm, False),
    ],
)
def test_weight_norm(name, apply, implied, dim):
    lua = "nn.Conv1d(2, 3, 4)"
    if not implied:
        lua = f'sh.{name}({lua}, "weight", {"false" if dim is None else dim + 1})'
    check_layer(lua, apply(nn.Conv1d(2, 3, 4), dim=dim), (2, 2, 6))


def test_weight_norm_on_bias_and_lstm():
    check_layer(
        'sh.parametrizations.weight_norm(nn.Linear(4, 3), "bias")',
        parametrizations.weight_norm(nn.Linear(4, 3), "bias"),
        (2, 4),
    )
    layer = parametrizations.weight_norm(nn.LSTM(3, 2), "weight_hh_l0")
    check_layer('sh.parametrizations.weight_norm(nn.LSTM(3, 2), "weight_hh_l0")', layer, (4, 2, 3))
