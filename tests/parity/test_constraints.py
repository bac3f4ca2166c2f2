"""spectral_norm and orthogonal against PyTorch: values, gradients and state dicts, in both directions."""

import pytest
import torch
from harness import assert_close, run_lua
from torch import nn
from torch.nn.utils import parametrizations

# Reads the weight twice, since spectral_norm runs a power iteration on each read.
SCRIPT = """
local model = sh.nn.{layer}
sh.parametrizations.{register}
local state = {{}}
for name, tensor in pairs(inputs) do state[name] = name ~= "direction" and tensor or nil end
model:load_state_dict(state)
local first, second = model.weight, model.weight;
((first + second) * direction):sum():backward()
local results = model:state_dict()
results.first, results.second = first:detach(), second:detach()
results.gradient = model.parametrizations.weight.original.grad
results.evaluated = model:eval().weight:detach()
return results
"""


def check_from_pytorch(layer, register, model):
    original = model.parametrizations.weight.original
    lua_inputs = {name: value.clone() for name, value in model.state_dict().items()}
    lua_inputs["direction"] = torch.randn(original.shape)
    first, second = model.weight, model.weight
    ((first + second) * lua_inputs["direction"]).sum().backward()
    expected = model.state_dict() | {"first": first, "second": second, "gradient": original.grad}
    expected["evaluated"] = model.eval().weight
    results = run_lua(SCRIPT.format(layer=layer, register=register), lua_inputs)
    assert sorted(results) == sorted(expected)
    for name, value in expected.items():
        assert_close(results[name], value, name)


def check_to_pytorch(layer, register, model):
    results = run_lua(f"""local model = sh.nn.{layer}
        sh.parametrizations.{register}
        local results = model:state_dict()
        results.weight = model:eval().weight:detach()
        return results""")
    weight = results.pop("weight")
    model.load_state_dict(results)
    assert_close(weight, model.eval().weight)


def create_layer(layer):
    torch.manual_seed(0)
    return eval(f"nn.{layer}", {"nn": nn})


@pytest.mark.parametrize(
    ("layer", "lua", "options"),
    [
        ("Linear(5, 7)", "", {}),
        ("Conv2d(2, 4, 3)", "n_power_iterations = 3", {"n_power_iterations": 3}),
        ("Conv1d(2, 4, 3)", "dim = 3", {"dim": 2}),
        ("ConvTranspose2d(2, 4, 3)", "", {}),
        ("PReLU(6)", "", {}),
    ],
)
def test_spectral_norm(layer, lua, options):
    model = parametrizations.spectral_norm(create_layer(layer), **options)
    with torch.no_grad():
        model.parametrizations.weight.original.normal_()
    for check in (check_from_pytorch, check_to_pytorch):
        check(layer, f"spectral_norm(model, {{{lua}}})", model)


@pytest.mark.parametrize("layer", ["Linear(5, 5)", "Linear(3, 6)", "Linear(6, 3)", "Conv1d(3, 2, 4)"])
@pytest.mark.parametrize("orthogonal_map", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("trivialization", [True, False])
def test_orthogonal(layer, orthogonal_map, trivialization):
    model = parametrizations.orthogonal(
        create_layer(layer), "weight", orthogonal_map, use_trivialization=trivialization
    )
    original = model.parametrizations.weight.original
    with torch.no_grad():
        original += torch.randn(original.shape) * (1 - torch.eye(*original.shape[-2:]))
    lua_map = f"'{orthogonal_map}'" if orthogonal_map else "nil"
    register = f"orthogonal(model, 'weight', {lua_map}, {str(trivialization).lower()})"
    check_from_pytorch(layer, register, model)
    check_to_pytorch(layer, register, model)


@pytest.mark.parametrize("shape", [(4, 4), (6, 3), (3, 6)])
@pytest.mark.parametrize("trivialization", [True, False])
def test_orthogonal_assignment_matches(shape, trivialization):
    layer = f"Linear({shape[1]}, {shape[0]})"
    model = parametrizations.orthogonal(
        create_layer(layer), "weight", "householder", use_trivialization=trivialization
    )
    value = torch.randn(shape)
    model.weight = value.clone()
    results = run_lua(
        f"""local model = sh.nn.{layer}
        sh.parametrizations.orthogonal(model, "weight", "householder", {str(trivialization).lower()})
        model.weight = value
        local original = model.parametrizations.weight.original
        return {{weight = model.weight:detach(), original = original:detach()}}""",
        {"value": value},
    )
    assert_close(results["weight"], model.weight)
    assert_close(results["original"], model.parametrizations.weight.original)
