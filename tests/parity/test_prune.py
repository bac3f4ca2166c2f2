"""Every pruning function against torch.nn.utils.prune: effective weights, masks, and gradients."""

import math

import pytest
import torch
from harness import assert_close, run_lua
from torch.nn.utils import prune

SCRIPT = """
local prune = sh.prune
local m = sh.nn.Module()
m.a, m.b = sh.nn.Parameter(a), sh.nn.Parameter(b)
m:register_buffer("c", c)
local parameters = {{ a = m.a, b = m.b }}
{steps}
local results = {{}}
for name, value in pairs(m:state_dict()) do results["state " .. name] = value end
for _, name in ipairs {{ "a", "b", "c" }} do results[name] = m[name]:detach() end
local loss = (m.a * m.a * score_a + m.a):sum() + (m.b * score_b):sum()
loss:backward()
for name, parameter in pairs(parameters) do results["gradient " .. name] = parameter.grad end
return results
"""

SHAPES = {"a": (12, 7, 3, 3), "b": (101, 67), "c": (5, 9)}


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for name, shape in SHAPES.items():
        inputs[name] = torch.randn(shape, generator=generator)
        inputs[f"score_{name}"] = torch.randn(shape, generator=generator)
        inputs[f"keep_{name}"] = (torch.rand(shape, generator=generator) > 0.3).float()
    return inputs


def check_pruning(steps, oracle):
    """`oracle(m, inputs, results)` applies the equivalent of the Lua `steps` to the PyTorch module `m`."""
    inputs = make_inputs()
    results = run_lua(SCRIPT.format(steps=steps), inputs)
    m = torch.nn.Module()
    m.a, m.b = (torch.nn.Parameter(inputs[name].clone()) for name in "ab")
    m.register_buffer("c", inputs["c"].clone())
    parameters = {"a": m.a, "b": m.b}
    oracle(m, inputs, results)

    expected = {f"state {name}": value for name, value in m.state_dict().items()}
    expected |= {name: getattr(m, name) for name in SHAPES}
    ((m.a * m.a * inputs["score_a"] + m.a).sum() + (m.b * inputs["score_b"]).sum()).backward()
    expected |= {f"gradient {name}": parameter.grad for name, parameter in parameters.items()}
    assert set(results) == set(expected)
    for name, value in expected.items():
        assert_close(results[name], value, name)


def format_amount(amount):
    return f"{{count = {amount}}}" if isinstance(amount, int) else repr(amount)


@pytest.mark.parametrize("amounts", [(0.0,), (0.37,), (1.0,), (17,), (0.5, 0.5, 3, 0.25)])
@pytest.mark.parametrize("scored", [False, True])
def test_l1_unstructured(amounts, scored):
    def oracle(m, inputs, _):
        for amount in amounts:
            for name in "ab":
                prune.l1_unstructured(m, name, amount, inputs[f"score_{name}"] if scored else None)

    steps = [
        f'prune.l1_unstructured(m, "{name}", {format_amount(amount)}{f", score_{name}" if scored else ""})'
        for amount in amounts
        for name in "ab"
    ]
    check_pruning("\n".join(steps), oracle)


@pytest.mark.parametrize("n", [1, 2, 3, 0.5, math.inf, -math.inf, "fro"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_ln_structured(n, dim):
    def oracle(m, inputs, _):
        flat_n = 2 if n == "fro" else n  # PyTorch rejects "fro" over three dimensions
        prune.ln_structured(m, "a", 0.3, flat_n, dim)
        prune.ln_structured(m, "a", 1, flat_n, dim)
        prune.ln_structured(m, "b", 0.4, n, dim, importance_scores=inputs["score_b"])

    lua_n, lua_dim = repr(n).replace("inf", "math.huge"), dim + 1 if dim >= 0 else dim
    check_pruning(
        f"""prune.ln_structured(m, "a", 0.3, {lua_n}, {lua_dim})
        prune.ln_structured(m, "a", {{count = 1, n = {lua_n}, dim = {lua_dim}}})
        prune.ln_structured(m, "b", 0.4, {lua_n}, {lua_dim}, score_b)""",
        oracle,
    )


def test_methods_combine():
    def oracle(m, inputs, _):
        prune.custom_from_mask(m, "a", inputs["keep_a"])
        prune.ln_structured(m, "a", 0.25, 2, 0)
        prune.l1_unstructured(m, "a", 0.3)
        prune.ln_structured(m, "a", 0.3, 1, 1, importance_scores=inputs["score_a"])
        prune.identity(m, "b")

    check_pruning(
        """prune.custom_from_mask(m, "a", keep_a)
        prune.ln_structured(m, "a", 0.25, 2, 1)
        prune.l1_unstructured(m, "a", 0.3)
        prune.ln_structured(m, "a", 0.3, 1, 2, score_a)
        prune.identity(m, "b")""",
        oracle,
    )


@pytest.mark.parametrize("amount", [0.8, 1234])
def test_global_unstructured(amount):
    def oracle(m, inputs, _):
        pairs = [(m, "a"), (m, "b")]
        prune.global_unstructured(pairs, prune.L1Unstructured, amount=amount)
        prune.global_unstructured(pairs, prune.L1Unstructured, {(m, "b"): inputs["score_b"]}, amount=0.5)

    check_pruning(
        f"""local both = {{{{m, "a"}}, {{m, "b"}}}}
        prune.global_unstructured(both, {format_amount(amount)})
        prune.global_unstructured(both, 0.5, {{importance_scores = {{[2] = score_b}}}})""",
        oracle,
    )


@pytest.mark.parametrize("scope", ["layer", "global"])
def test_pruner(scope):
    def oracle(m, _inputs, _):
        for pool in [["a", "b"]] if scope == "global" else [["a"], ["b"]]:
            prune.global_unstructured([(m, name) for name in pool], prune.L1Unstructured, amount=0.83)

    check_pruning(
        f"""local schedule = sh.schedule.cubic{{to = 0.83, finish = 5, every = 2}}
        local pruner = sh.Pruner(m, {{sparsity = schedule, scope = "{scope}", include = {{"a", "b"}}}})
        for _ = 0, 5 do pruner:step() end""",
        oracle,
    )


def test_random_methods_prune_same_count():
    """The generators differ, so only the counts are compared; PyTorch then uses the masks from shears."""

    def oracle(m, inputs, results):
        reference = torch.nn.Module()
        reference.a, reference.b = (torch.nn.Parameter(inputs[name].clone()) for name in "ab")
        for amount in (0.3, 0.5):
            prune.random_structured(reference, "a", amount, 1)
            prune.random_unstructured(reference, "b", amount)
        per_channel = [
            mask.sum((0, 2, 3)).sort().values for mask in (results["state a_mask"], reference.a_mask)
        ]
        assert_close(*per_channel)
        assert results["state b_mask"].sum() == reference.b_mask.sum()
        for name in "ab":
            prune.custom_from_mask(m, name, results[f"state {name}_mask"])

    check_pruning(
        """for _, amount in ipairs {0.3, 0.5} do
          prune.random_structured(m, "a", amount, 2)
          prune.random_unstructured(m, "b", amount)
        end""",
        oracle,
    )


def test_remove():
    def oracle(m, _inputs, _):
        prune.l1_unstructured(m, "a", 0.6)
        prune.remove(m, "a")
        assert not prune.is_pruned(m)

    check_pruning(
        'prune.l1_unstructured(m, "a", 0.6); prune.remove(m, "a"); assert(not prune.is_pruned(m))', oracle
    )


def test_set_mask_and_from_zeros():
    def oracle(m, inputs, _):
        prune.custom_from_mask(m, "a", inputs["keep_a"])
        prune.custom_from_mask(m, "b", inputs["keep_b"])
        prune.remove(m, "b")
        prune.custom_from_mask(m, "b", inputs["keep_b"])

    check_pruning(
        """prune.l1_unstructured(m, "a", 0.9); prune.set_mask(m, "a", keep_a)
        m.b = b:detach() * keep_b; prune.from_zeros(m, {include = "b"})""",
        oracle,
    )


def test_buffer():
    """PyTorch prunes parameters only, so its side registers the buffer as a parameter."""
    inputs = make_inputs()
    results = run_lua(SCRIPT.format(steps='prune.l1_unstructured(m, "c", 0.5)'), inputs)
    m = torch.nn.Module()
    m.c = torch.nn.Parameter(inputs["c"])
    prune.l1_unstructured(m, "c", 0.5)
    for name, value in {"c": m.c, "state c_mask": m.c_mask, "state c_orig": m.c_orig}.items():
        assert_close(results[name], value, name)
