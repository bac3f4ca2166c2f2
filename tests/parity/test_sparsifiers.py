"""sh.sparsifier against torch.ao.pruning, wherever that works."""

import itertools
from typing import Any

import pytest
import torch
from harness import assert_close, run_lua
from torch import nn
from torch.ao import pruning
from torch.ao.pruning._experimental.activation_sparsifier.activation_sparsifier import ActivationSparsifier
from torch.ao.pruning._experimental.data_scheduler import BaseDataScheduler
from torch.ao.pruning._experimental.data_sparsifier import DataNormSparsifier

LEVELS = [0.0, 0.1, 0.5, 0.7, 0.99, 1.0]
BLOCKS = [((1, 1), 1), ((1, 4), 4), ((1, 4), 2), ((1, 4), 0), ((4, 1), 3), ((2, 3), 6), ((2, 3), 1)]

PRELUDE = """
local S, results = sh.sparsifier, {}
local function create_layer(weight)
  local layer = sh.nn.Linear(weight.shape[2], weight.shape[1], false)
  layer.weight = weight
  return layer
end
"""


def create_normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def create_model(weight: torch.Tensor) -> nn.Sequential:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight.data = weight.clone()
    return nn.Sequential(layer)


def to_lua(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {to_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "{" + ", ".join(map(to_lua, value)) + "}"
    return str(value).lower() if isinstance(value, bool) else repr(value)


def check_results(
    code: str, expected: list[torch.Tensor], tolerance: float = 0, **inputs: torch.Tensor
) -> None:
    """`code` appends tensors to `results`."""
    epilogue = (
        "local named = {} for i, t in ipairs(results) do named[tostring(i)] = t:detach() end return named"
    )
    results = run_lua(f"{PRELUDE}{code}\n{epilogue}", inputs)
    assert len(results) == len(expected)
    for i, tensor in enumerate(expected, 1):
        assert_close(results[str(i)], tensor, f"result {i}", tolerance, tolerance)


def list_block_options(norms: list[Any]) -> list[dict[str, Any]]:
    return [
        {"sparsity_level": level, "sparse_block_shape": shape, "zeros_per_block": zeros, "norm": norm}
        for level, (shape, zeros), norm in itertools.product(LEVELS, BLOCKS, norms)
    ]


def test_weight_norm_sparsifier() -> None:
    weight, cases, expected = create_normal(8, 12), list_block_options([1, 2]), []
    for options in cases:
        model, sparsifier = create_model(weight), pruning.WeightNormSparsifier(**options)
        sparsifier.prepare(model, None)
        sparsifier.step()
        sparsifier.squash_mask()
        expected.append(model[0].weight)
    code = f"""for i, options in ipairs {to_lua(cases)} do
      local layer, sparsifier = create_layer(w), S.WeightNormSparsifier(options)
      sparsifier:prepare(layer)
      sparsifier:step()
      sparsifier:squash_mask()
      results[i] = layer.weight
    end"""
    check_results(code, expected, w=weight)


@pytest.mark.parametrize("shape", [(8, 12), (7, 10), (3, 2), (13,), (1, 9)])
def test_data_norm_sparsifier(shape: tuple[int, ...]) -> None:
    data, cases, expected = create_normal(*shape), list_block_options(["L1", "L2"]), []
    for options in cases:
        sparsifier = DataNormSparsifier([("a", data.clone())], **options)
        sparsifier.step()
        expected.append(sparsifier.get_mask("a").float().reshape(shape))
    code = f"""for i, options in ipairs {to_lua(cases)} do
      local sparsifier = S.DataNormSparsifier({{{{"a", data}}}}, options)
      sparsifier:step()
      results[i] = sparsifier:get_mask "a"
    end"""
    check_results(code, expected, data=data)


def test_nearly_diagonal_sparsifier() -> None:
    weight, cases, expected = create_normal(5, 8), [-1, 0, 1, 3, 9], []
    for nearliness in cases:
        model, sparsifier = create_model(weight), pruning.NearlyDiagonalSparsifier(nearliness)
        sparsifier.prepare(model, None)
        sparsifier.step()
        expected.append(model[0].weight)
    code = f"""for i, nearliness in ipairs {to_lua(cases)} do
      local layer, sparsifier = create_layer(w), S.NearlyDiagonalSparsifier(nearliness)
      sparsifier:prepare(layer)
      sparsifier:step()
      results[i] = layer.weight
    end"""
    check_results(code, expected, w=weight)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CubicSL", {}),
        ("CubicSL", {"init_sl": 0.1, "init_t": 2, "delta_t": 2, "total_t": 3}),
        ("CubicSL", {"init_sl": [0.3], "init_t": 3, "delta_t": 1, "total_t": 4, "initially_zero": True}),
        ("CubicSL", {"delta_t": 3, "total_t": 4, "last_epoch": 4}),
        ("LambdaSL", {}),
    ],
)
def test_training_with_scheduler(name: str, options: dict[str, Any]) -> None:
    weight, x, expected = create_normal(8, 12), create_normal(5, 12), []
    model, sparsifier = create_model(weight), pruning.WeightNormSparsifier(0.8, (1, 2))
    sparsifier.prepare(model, None)
    lambda_args = [lambda epoch: epoch / 10] if name == "LambdaSL" else []
    scheduler = getattr(pruning, name)(sparsifier, *lambda_args, **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(10):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        sparsifier.step()
        scheduler.step()
        expected += [model[0].weight, torch.tensor(scheduler.get_last_sl(), dtype=torch.float32)]
    argument = "function(epoch) return epoch / 10 end" if lambda_args else to_lua(options)
    code = f"""local layer, sparsifier = create_layer(w), S.WeightNormSparsifier(0.8, {{1, 2}})
    sparsifier:prepare(layer)
    local scheduler = S.{name}(sparsifier, {argument})
    local optimizer = sh.optim.SGD(layer:parameters(), {{lr = 0.05}})
    for _ = 1, 10 do
      optimizer:zero_grad()
      layer(x):square():mean():backward()
      optimizer:step()
      sparsifier:step()
      scheduler:step()
      table.insert(results, layer.weight:clone())
      table.insert(results, sh.tensor(scheduler:get_last_sl()))
    end"""
    check_results(code, expected, 1e-5, w=weight, x=x)


class LinearScheduler(BaseDataScheduler):
    def get_schedule_param(self) -> dict[str, float]:
        return {name: base * self.last_epoch / 3 for name, base in self.base_param.items()}


def test_data_scheduler_on_embedding_state_dict() -> None:
    weight, expected = create_normal(6, 8), []
    table = nn.Embedding.from_pretrained(weight.clone())
    sparsifier = DataNormSparsifier([("table", table)], sparsity_level=0.75)
    scheduler = LinearScheduler(sparsifier, "sparsity_level")
    for _ in range(4):
        sparsifier.step()
        scheduler.step()
        expected += [sparsifier.get_data("table", return_original=False), table.weight.clone()]
    state = sparsifier.state_dict()
    expected += [state["state"]["table"]["mask"].indices()]
    expected += [state["_container"]["parametrizations.table.original"].clone()]
    sparsifier.squash_mask()
    code = """local layer = sh.nn.Embedding(6, 8)
    layer.weight = w
    local sparsifier = S.DataNormSparsifier({{"table", layer}}, {sparsity_level = 0.75})
    local LinearScheduler = S.BaseDataScheduler:extend "LinearScheduler"
    function LinearScheduler:get_schedule_param()
      return {table = self.base_param.table * self.last_epoch / 3}
    end
    local scheduler = LinearScheduler(sparsifier, "sparsity_level")
    for _ = 1, 4 do
      sparsifier:step()
      scheduler:step()
      table.insert(results, sparsifier:get_data("table", false))
      table.insert(results, layer.weight:clone())
    end
    local dict = sparsifier:state_dict()
    table.insert(results, dict.state.table.mask:indices())
    table.insert(results, dict._container["parametrizations.table.original"])
    sparsifier:squash_mask()
    table.insert(results, layer.weight)"""
    check_results(code, [*expected, table.weight], w=weight)


@pytest.mark.parametrize("features", [None, [0, 2]])
def test_activation_sparsifier(features: list[int] | None) -> None:
    weight, x = create_normal(4, 6), create_normal(3, 2, 3, 6)
    model = create_model(weight)
    sparsifier = ActivationSparsifier(
        model, torch.add, lambda total: total.mean(0), lambda data, bound: (data > bound).float(), bound=-0.2
    )
    sparsifier.register_layer(model[0], features=features, feature_dim=1)
    model(x[0])
    model(x[1])
    sparsifier.step()
    sparsifier.squash_mask()
    masks = sparsifier.get_mask("0")
    lua_features = to_lua([feature + 1 for feature in features]) if features else "nil"
    code = f"""local model = sh.nn.Sequential {{create_layer(w)}}
    local sparsifier = S.ActivationSparsifier(model, sh.add, function(total) return total:mean(1) end,
      function(data, config) return data:gt(config.bound) end, {{bound = -0.2}})
    sparsifier:register_layer(model[1], {{features = {lua_features}, feature_dim = 2}})
    model(x[1])
    model(x[2])
    sparsifier:step()
    sparsifier:squash_mask()
    local masks = sparsifier:get_mask "0"
    results = type(masks) == "table" and masks or {{masks}}
    table.insert(results, model(x[3]))"""
    check_results(code, [*(masks if features else [masks]), model(x[2].clone())], 1e-5, w=weight, x=x)
