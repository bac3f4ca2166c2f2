"""Pruning a file of tensors changes only layers' weights, and PyTorch loads and runs the result."""

import argparse
import collections
import copy
import json
import os
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrizations, prune

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def run_shears(directory, *arguments):
    command = [os.path.abspath(os.environ["SHEARS"]), *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def run_prune(directory, source="in.pt", output="out.pt", sparsity=0.5):
    return run_shears(directory, "prune", source, "-o", output, "--sparsity", str(sparsity))


def prune_value(directory, value, sparsity=0.5, zipped=True):
    """Returns the pruned value as PyTorch loads it, and the printed text."""
    torch.save(value, directory / "in.pt", _use_new_zipfile_serialization=zipped)
    process = run_prune(directory, sparsity=sparsity)
    assert process.returncode == 0, process.stderr
    return torch.load(directory / "out.pt", weights_only=False), process.stdout + process.stderr


def prune_globally(weights, sparsity=0.5):
    """The weights after PyTorch's global magnitude pruning."""
    layers = [nn.ParameterDict({"weight": weight.detach().float().clone()}) for weight in weights]
    prune.global_unstructured([(layer, "weight") for layer in layers], prune.L1Unstructured, amount=sparsity)
    return [layer.weight.detach() for layer in layers]


def assert_pruned_keys(actual, original, keys):
    """`keys` are pruned together, and all other entries are unchanged."""
    expected = original | dict(zip(keys, prune_globally([original[key] for key in keys]), strict=True))
    assert list(actual) == list(original)
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def create_mlp():
    return nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 4))


@pytest.mark.parametrize("apply", [nn.utils.weight_norm, parametrizations.weight_norm])
@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm_is_pruned_as_one_weight(tmp_path, apply, dim):
    model = nn.Sequential(*(apply(nn.Conv1d(i, o, 3), dim=dim) for i, o in [(1, 16), (16, 16), (16, 2)]))
    for parameter in model.parameters():
        parameter.data *= torch.rand_like(parameter) * 2
    x = torch.randn(2, 1, 12)
    model(x)
    expected = prune_globally([layer.weight for layer in model], 0.9)
    model.load_state_dict(prune_value(tmp_path, model.state_dict(), 0.9)[0])
    assert model(x).isfinite().all()
    torch.testing.assert_close([layer.weight.detach() for layer in model], expected)
    assert dim != 0 or any((weight.flatten(1) == 0).all(1).any() for weight in expected)
    summary = json.loads(run_shears(tmp_path, "inspect", "out.pt", "--json").stdout)
    assert summary["zeros"] == round(0.9 * sum(weight.numel() for weight in expected))


@pytest.mark.parametrize(
    "apply",
    [
        parametrizations.orthogonal,
        parametrizations.spectral_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(nn.utils.weight_norm(layer), "weight_v", 0.25),
    ],
)
def test_unknown_parametrization_is_unchanged_and_listed(tmp_path, apply):
    model = create_mlp()
    apply(model[0])
    pruned, text = prune_value(tmp_path, model.state_dict())
    assert_pruned_keys(pruned, model.state_dict(), ["2.weight"])
    assert "unknown parametrization: 0." in text


def test_only_layer_weights_are_pruned(tmp_path):
    model = nn.ModuleDict(
        {
            "position_embeddings": nn.Embedding(8, 8),
            "wte": nn.Embedding(8, 8),
            "attention": nn.MultiheadAttention(8, 2, add_bias_kv=True),
            "rnn": nn.LSTM(4, 8, bidirectional=True, proj_size=2),
            "norm": nn.LayerNorm((4, 8)),
            "lora_A": nn.ModuleDict({"default": nn.Linear(8, 2, bias=False)}),
            "stft": nn.Conv1d(1, 4, 8, bias=False),
            "ensemble": nn.Linear(8, 8, bias=False),
            "patch_embed": nn.Conv2d(1, 4, 2),
        }
    )
    model.ensemble.register_buffer("weight_scale", torch.rand(8, 1))
    state = model.state_dict()
    keys = [key for key in state if key.startswith("rnn.weight")]
    keys += ["attention.in_proj_weight", "attention.out_proj.weight", "ensemble.weight", "patch_embed.weight"]
    assert_pruned_keys(prune_value(tmp_path, state)[0], state, keys)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_python_values_are_written_back(tmp_path, zipped):
    state = create_mlp().state_dict()
    rest = {
        "args": argparse.Namespace(lr=0.1),
        "config": {"betas": (0.9, 0.99), "resume": None, "dtype": torch.float16, "tags": {"a"}},
        "types": [
            torch.device("cpu"),
            torch.Size([2]),
            b"text",
            2**70,
            np.float32(2),
            collections.deque([1]),
        ],
    }
    tensors = {
        "optimizer": {"exp_avg": copy.deepcopy(state)},
        "tensors": [
            torch.tensor([1], dtype=torch.int16),
            torch.tensor([torch.nan]),
            torch.eye(2).to_sparse(),
        ],
    }
    pruned, _ = prune_value(tmp_path, {"model": state} | rest | tensors, zipped=zipped)
    assert_pruned_keys(pruned["model"], state, ["0.weight", "2.weight"])
    assert pruned["model"]._metadata == state._metadata
    assert repr({key: pruned[key] for key in rest}) == repr(rest)
    torch.testing.assert_close({key: pruned[key] for key in tensors}, tensors, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_whole_module_keeps_class_dtype_and_ties(tmp_path, dtype):
    model = nn.Sequential(nn.Embedding(8, 16), nn.Linear(16, 8, bias=False)).to(dtype)
    model[1].weight = model[0].weight
    pruned, _ = prune_value(tmp_path, model)
    weight, original = pruned[1].weight, model[1].weight
    assert weight is pruned[0].weight
    assert (weight == 0).sum() == 64
    assert original[weight == 0].abs().max() <= original[weight != 0].abs().min()
    torch.testing.assert_close(weight, original * (weight != 0), rtol=0, atol=0)


def quantize_rows(weight):
    scale = weight.detach().abs().amax(1, keepdim=True) / 127
    return (weight.detach() / scale).round().to(torch.int8), scale


def assert_lowest_pruned(actual, original):
    """The smaller half of the weights is zero. Levels have ties, so no particular mask is expected."""
    actual, original = (torch.cat([weight.flatten() for weight in weights]) for weights in (actual, original))
    assert (actual == 0).sum() == len(actual) // 2
    assert original[actual == 0].abs().max() <= original[actual != 0].abs().min()
    assert torch.equal(actual[actual != 0], original[actual != 0])


def test_int8_weights_are_ranked_with_their_scales(tmp_path):
    state = dict(create_mlp().state_dict())
    state["0.weight"], state["0.weight_scale"] = quantize_rows(state["0.weight"] * torch.rand(16, 1) * 2)
    save_file(state, tmp_path / "in.safetensors")
    assert run_prune(tmp_path, "in.safetensors", "out.safetensors").returncode == 0
    pruned = load_file(tmp_path / "out.safetensors")
    assert pruned["0.weight"].dtype == torch.int8
    assert torch.equal(pruned["0.weight_scale"], state["0.weight_scale"])
    assert_lowest_pruned(*([d["0.weight"] * d["0.weight_scale"], d["2.weight"]] for d in (pruned, state)))


class Int8Tensor(torch.Tensor):
    """A wrapper subclass with the fields of torchao's."""

    @staticmethod
    def __new__(cls, weight):
        return torch.Tensor._make_wrapper_subclass(cls, weight.shape, dtype=weight.dtype)

    def __init__(self, weight):
        self.qdata, self.scale = quantize_rows(weight)
        self.zero_point = torch.zeros_like(self.scale, dtype=torch.int8)

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        raise NotImplementedError(function)


def test_int8_subclass_is_pruned_in_its_wrapper(tmp_path):
    original = Int8Tensor(torch.randn(8, 8))
    pruned = prune_value(tmp_path, {"0.weight": original})[0]["0.weight"]
    assert type(pruned) is Int8Tensor
    assert torch.equal(pruned.scale, original.scale)
    assert_lowest_pruned([pruned.qdata * pruned.scale], [original.qdata * original.scale])


@pytest.mark.parametrize("output", ["out.pt", "out.safetensors"])
def test_convert_names_quantized_tensor_that_becomes_float(output, tmp_path):
    weight = torch.quantize_per_tensor(torch.randn(4, 4), 0.1, 0, torch.qint8)
    torch.save({"bias": torch.zeros(4), "fc": {"weight": weight}}, tmp_path / "in.pt")
    process = run_shears(tmp_path, "convert", "in.pt", output)
    assert process.returncode == 0
    assert "fc.weight and any other quantized tensors of PyTorch are written as float32" in process.stderr
    assert not run_shears(tmp_path, "convert", "in.pt", output, "--key", "bias").stderr


def test_dynamically_quantized_model_loads_and_runs(tmp_path):
    layers = {
        "table": nn.Embedding(4, 8),
        "rnn": nn.LSTM(8, 8),
        "cell": nn.GRUCell(8, 8),
        "head": nn.Linear(8, 4),
    }
    qconfigs = dict.fromkeys(layers, quantization.default_dynamic_qconfig)
    qconfigs["table"] = quantization.float_qparams_weight_only_qconfig
    model = quantization.quantize_dynamic(nn.ModuleDict(layers), qconfigs)
    table = model.table.weight().dequantize()

    def read_weights():
        weights = [*model.rnn.get_weight().values(), *model.cell.get_weight().values(), model.head.weight()]
        return [weight.dequantize() for weight in weights]

    original = read_weights()
    model.load_state_dict(prune_value(tmp_path, model.state_dict())[0])
    assert_lowest_pruned(read_weights(), original)
    assert torch.equal(model.table.weight().dequantize(), table)
    assert model.head(model.rnn(torch.randn(3, 1, 8))[0]).isfinite().all()


@pytest.mark.parametrize(
    ("extra", "output", "expected"),
    [
        ({"q.qweight": torch.ones(2, 2, dtype=torch.int32)}, "out.pt", "quantized tensor q.qweight"),
        ({"q.weight": torch.ones(2, 2, dtype=torch.uint8)}, "out.pt", "quantized tensor q.weight"),
        ({"steps": torch.ones(2, dtype=torch.int16)}, "out.safetensors", "steps is an int16"),
        ({"epoch": 3}, "out.safetensors", "epoch is"),
        ({"args": argparse.Namespace()}, "out.shears", "args is a Python object (argparse.Namespace)"),
        (
            {"q.weight": lambda: torch.quantize_per_tensor(torch.ones(2, 2), 0.5, 0, torch.qint8)},
            "out.safetensors",
            "q.weight is a quantized tensor",
        ),
    ],
)
def test_file_that_would_change_is_rejected(tmp_path, extra, output, expected):
    extra = {key: value() if callable(value) else value for key, value in extra.items()}
    torch.save(create_mlp().state_dict() | extra, tmp_path / "in.pt")
    process = run_prune(tmp_path, output=output)
    assert process.returncode == 1
    assert expected in process.stderr
    assert not (tmp_path / output).exists()


def test_sparse_weight_is_written_dense(tmp_path):
    state = {"a.weight": torch.randn(8, 8), "b.weight": torch.randn(8, 8).triu()}
    pruned, text = prune_value(tmp_path, state | {"b.weight": state["b.weight"].to_sparse_bsr((4, 2))})
    assert_pruned_keys(pruned, state, list(state))
    assert "written as dense tensors" in text


def test_sparse_layouts_load_exactly(tmp_path):
    matrix = (torch.rand(4, 6, dtype=torch.float64) + 1.7e9).triu(3)
    batch = torch.stack([matrix, matrix.flip(0), matrix.flip(1)])
    sparse = [torch.sparse_coo_tensor([[1, 0, 1]], [1.7e9, 2.0, 0.25], (3,), dtype=torch.float64)]
    for dense in [matrix, matrix.float(), batch]:
        sparse += [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc()]
        sparse += [dense.to_sparse_bsr((2, 3)), dense.to_sparse_bsc((2, 3))]
    sparse += [batch.to_sparse_csr(dense_dim=1), batch.to_sparse_bsc((1, 2), dense_dim=1)]
    torch.save(sparse, tmp_path / "in.pt")
    assert run_shears(tmp_path, "convert", "in.pt", "out.pt").stderr == ""
    torch.testing.assert_close(
        torch.load(tmp_path / "out.pt"), [t.to_dense() for t in sparse], rtol=0, atol=0
    )
