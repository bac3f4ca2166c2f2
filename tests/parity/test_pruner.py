"""The Pruner's patterns against torch.ao.pruning, and its criteria against their formulas in PyTorch."""

import copy

import pytest
import torch
from harness import assert_close, run_lua
from torch import nn
from torch.ao.pruning import WeightNormSparsifier

NETWORK = """
local nn = sh.nn
local model = nn.Sequential {{
  nn.Conv2d(4, 6, 3, {{ stride = 2, padding = 1, dilation = 2, groups = 2, padding_mode = "reflect" }}),
  nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 5),
}}
model:load_state_dict(inputs, {{ prefix = "model." }})
local pruner = sh.Pruner(model, {{ sparsity = 0.7, criterion = "{criterion}", example = x }})
F.cross_entropy(model(x), y):backward()
pruner:step()
return {{ conv = model[1].weight_mask, linear = model[5].weight_mask }}
"""


@pytest.mark.parametrize(
    ("options", "level", "block", "zeros"),
    [
        ('pattern = "2:4"', 1.0, (1, 4), 2),
        ('pattern = "3:8"', 1.0, (1, 8), 5),
        ('pattern = "16x1", sparsity = 0.75', 0.75, (16, 1), 16),
        ('pattern = "2x4", sparsity = 0.3', 0.3, (2, 4), 8),
    ],
)
def test_patterns(options, level, block, zeros):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(40, 32))
    tensors = {"weight": model[0].weight.detach().clone()}
    result = run_lua(f"sh.Pruner(inputs, {{ {options} }}):step(); return inputs", tensors)
    sparsifier = WeightNormSparsifier(level, block, zeros, norm=1)
    sparsifier.prepare(model, [{"tensor_fqn": "0.weight"}])
    sparsifier.step()
    assert_close(result["weight"], model[0].weight)


def snip(model, x, y):
    nn.functional.cross_entropy(model(x), y).backward()
    return [(model[i].weight * model[i].weight.grad).abs() for i in (0, 4)]


def synflow(model, x, _):
    model(x)  # updates the running statistics, as the Lua script does
    positive = copy.deepcopy(model).eval()
    for parameter in positive.parameters():
        parameter.detach().abs_()
    positive(torch.ones_like(x)).sum().backward()
    return [positive[i].weight * positive[i].weight.grad for i in (0, 4)]


def wanda(model, x, _):
    patches = nn.functional.unfold(nn.functional.pad(x, (1, 1, 1, 1), "reflect"), 3, dilation=2, stride=2)
    input_norms = patches.norm(dim=(0, 2)).reshape(2, 2, 3, 3).repeat_interleave(3, 0)
    return [model[0].weight.abs() * input_norms, model[4].weight.abs() * model[:4](x).norm(dim=0)]


def fpgm(model, _x, _y):
    weights = [model[i].weight.flatten(1) for i in (0, 4)]
    return [torch.cdist(w, w).sum(1, keepdim=True).expand_as(w) for w in weights]


@pytest.mark.parametrize("criterion", [snip, synflow, wanda, fpgm])
def test_criteria(criterion):
    torch.manual_seed(0)
    conv = nn.Conv2d(4, 6, 3, stride=2, padding=1, dilation=2, groups=2, padding_mode="reflect")
    model = nn.Sequential(conv, nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 5))
    x, y = torch.randn(8, 4, 9, 9), torch.randint(5, (8,))
    tensors = {"x": x, "y": y, **model.state_dict(prefix="model.")}
    results = run_lua(NETWORK.format(criterion=criterion.__name__), tensors)
    for name, scores in zip(("conv", "linear"), criterion(model, x, y), strict=True):
        mask = torch.ones(scores.numel())
        mask[scores.flatten().argsort(stable=True)[: round(0.7 * scores.numel())]] = 0
        kept_scores = scores.flatten()[results[name].flatten().bool()]  # the choice among many ties is free
        assert torch.equal(kept_scores.sort().values, scores.flatten()[mask.bool()].sort().values), name
