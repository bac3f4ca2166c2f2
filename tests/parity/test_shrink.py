"""Shrunk ONNX files, run in ONNX Runtime against the masked models that they came from."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from harness import get_real_model_path
from onnx_harness import Job, assert_agree, run_job, run_peer
from resnet import ResNet18
from safetensors.torch import load_file
from test_onnx_models import create_inputs, download_or_skip, read_declarations

nn = torch.nn

MASK_AND_SHRINK = """
local model = sh.load(path)
local options = {%s}
options.pattern, options.sparsity, options.example = "channel", 0.5, inputs
sh.Pruner(model, options):step()
sh.save(model, exported .. ".masked.onnx")
local report = sh.shrink(model, {example = inputs})
for _, entry in ipairs(report.kept) do assert(not entry.undone, entry.reason) end
sh.save(model, exported .. ".shears")
sh.save(sh.load(exported .. ".shears"), exported)
return model(table.unpack(inputs))
"""


def shrink_and_check(directory, path, inputs, options="", test_inputs=None):
    """Checks the shrunk file against the masked one, and returns the shapes of its weights."""
    job = run_job(directory, Job(path, inputs, MASK_AND_SHRINK % options))
    masked = job.exported.with_name(job.exported.name + ".masked.onnx")
    onnx.checker.check_model(job.exported, full_check=True)
    assert read_declarations(job.exported) == read_declarations(path)
    assert_agree(job.results, run_peer(masked, inputs))
    assert_agree(run_peer(job.exported, test_inputs or inputs), run_peer(masked, test_inputs or inputs))
    weights = onnx.load(job.exported).graph.initializer
    return [tuple(t.dims) for t in weights if len(t.dims) > 1 and t.data_type == onnx.TensorProto.FLOAT]


def export_onnx(model, example, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), (example,), path, dynamo=False, input_names=["x"], **options)
    return path


def test_resnet18_inner_channels_are_halved(tmp_path):
    model = ResNet18()
    model.load_state_dict(load_file(download_or_skip("timm/resnet18.a1_in1k", "model.safetensors")))
    path = export_onnx(model, torch.zeros(1, 3, 224, 224), tmp_path / "resnet18.onnx")
    shapes = shrink_and_check(tmp_path, path, create_inputs(path), 'include = "layer*conv1.weight"')
    expected, inputs = [(64, 3, 7, 7), (1000, 512)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        expected += [(width // 2, inputs, 3, 3), (width, width // 2, 3, 3)]
        expected += [(width, inputs, 1, 1)] if width != inputs else []
        inputs = width
    assert sorted(shapes) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("playground_go1.onnx", (64, 12)),  # Split discards 12 of the 24 outputs
        ("mjlab_g1_velocity/policy.onnx", (128, 256)),
        ("mnist_cnn.onnx", (8, 4, 5, 5)),  # a Reshape to 256 features
        ("godot_jumperhard.onnx", (32, 32)),
        ("unitree_g1_lstm.onnx", (16, 64)),  # the state is an input and an output, so it keeps its width
    ],
)
def test_real_models(name, shape, tmp_path):
    path = get_real_model_path(name)
    assert shape in shrink_and_check(
        tmp_path, path, create_inputs(path), test_inputs=create_inputs(path, batch=2, seed=1)
    )


def test_minilm_heads_and_hidden_features_are_halved(tmp_path):
    def create_tokens(rows, length):
        tokens = np.random.default_rng(0).integers(1000, 30000, (rows, length))
        return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]

    path = download_or_skip("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shapes = shrink_and_check(tmp_path, path, create_tokens(1, 4), test_inputs=create_tokens(2, 9))
    assert [shapes.count(shape) for shape in [(384, 192), (192, 384), (384, 768), (768, 384)]] == [
        18,
        6,
        6,
        6,
    ]


class FlattenNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.depthwise = nn.Conv1d(4, 8, 1), nn.Conv1d(8, 8, 3, padding=1, groups=8)
        self.out = nn.Linear(48, 2)

    def forward(self, x):
        return self.out(self.depthwise(self.conv(x)).relu().view(x.size(0), 48))


class SplitNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.out = nn.Linear(6, 24), nn.Linear(12, 2)

    def forward(self, x):
        gated, _, rest = self.first(x).split([16, 4, 4], -1)
        value, gate = gated.chunk(2, -1)
        return self.out(torch.cat([value * gate.sigmoid(), rest.tanh()], -1))


class RecurrentNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), nn.Linear(16, 2)

    def forward(self, x):
        return self.out(self.lstm(x)[0])


class AttentionNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.attention = nn.Linear(6, 8), nn.MultiheadAttention(8, 4, batch_first=True)

    def forward(self, x):
        x = self.first(x)
        return x + self.attention(x, x, x, need_weights=True)[0]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("network", "shape"),
    [(FlattenNet, (2, 24)), (SplitNet, (6, 10)), (RecurrentNet, (2, 16, 8)), (AttentionNet, (8, 12))],
)
def test_exports_from_pytorch(network, shape, is_dynamic, opset, tmp_path):
    """Their sizes are constants of Reshape, Split, Slice and Expand, or of the Concat that makes a shape."""
    if network is AttentionNet:
        opset = max(opset, 13)  # PyTorch cannot export attention below opset 13
    torch.manual_seed(0)
    axes = {"x": {0: "batch"}} if is_dynamic else None
    path = export_onnx(
        network(), torch.zeros(1, 4, 6), tmp_path / "m.onnx", opset_version=opset, dynamic_axes=axes
    )
    inputs = [np.zeros_like(create_inputs(path, batch=1)[0])]
    assert shape in shrink_and_check(tmp_path, path, inputs, test_inputs=create_inputs(path))
