"""`shears inspect` agrees with PyTorch's counter of operations, and with what real files declare."""

import json
import os
import subprocess

import onnx
import pytest
import torch
from harness import get_real_model_path, run_lua
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def run_inspect(path, *arguments):
    command = [os.environ["SHEARS"], "inspect", str(path), "--json", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_multiply_adds_equal_half_pytorch_flops(tmp_path):
    layers = (
        "Conv2d(3, 8, 3, 2, 1), BatchNorm2d(8), Conv2d(8, 4, 3, 1, 0, 2, 4), ConvTranspose2d(4, 6, 3, 2), "
    )
    layers += "Flatten(), Linear(486, 5)"
    model = nn.Sequential(*eval(layers, vars(nn).copy()))
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(2, 3, 16, 16))
    path = tmp_path / "m.shears"
    run_lua(f'sh.save(sh.nn.Sequential(load("return {{{layers}}}", "", "t", sh.nn)()), "{path}")')
    assert 2 * run_inspect(path, "--shape", "2,3,16,16")["multiply_adds"] == counter.get_total_flops()


def get_declared_shapes(values):
    dims = {value.name: value.type.tensor_type.shape.dim for value in values}
    return [(name, [dim.dim_value or dim.dim_param or "?" for dim in shape]) for name, shape in dims.items()]


def test_real_onnx_ports_match_declarations():
    paths = sorted(get_real_model_path("").rglob("*.onnx"))
    assert paths
    for path in paths:
        model = onnx.load(path)
        graph, result = model.graph, run_inspect(path)
        weights = {initializer.name for initializer in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        for ports, values in [(result["inputs"], inputs), (result["outputs"], graph.output)]:
            assert [(port["name"], port["shape"]) for port in ports] == get_declared_shapes(values), path
        assert result["layers"] and (result.get("multiply_adds") or result["notes"]), path


@pytest.mark.parametrize(
    "name, multiply_adds",
    [
        ("playground_go1.onnx", 48 * 512 + 512 * 256 + 256 * 128 + 128 * 24),
        ("unitree_g1_lstm.onnx", 4 * 64 * (47 + 64) + 64 * 32 + 32 * 12),
        ("mnist_cnn.onnx", 28 * 28 * 8 * 25 + 14 * 14 * 16 * 8 * 25 + 256 * 10),
    ],
)
def test_multiply_adds_of_real_models(name, multiply_adds):
    assert run_inspect(get_real_model_path(name))["multiply_adds"] == multiply_adds


def test_real_checkpoint():
    path = get_real_model_path("gtcrn_dns3_checkpoint.tar")
    state = torch.load(path, map_location="cpu", weights_only=True)["model"]
    rows = run_inspect(path, "--key", "model")["tensors"]
    expected = [(name, list(t.shape), int((t == 0).sum()), t.nbytes) for name, t in state.items()]
    assert [(row["name"], row["shape"], row["zeros"], row["bytes"]) for row in rows] == expected
