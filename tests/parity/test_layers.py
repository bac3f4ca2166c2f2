"""The layers of sh.nn against PyTorch."""

import re
from collections import OrderedDict

import pytest
import torch
from harness import run_lua
from layer_checks import check_against_source, check_layer, check_module, format_lua_arguments

ACTIVATIONS = """ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Softplus Softsign Hardtanh Hardsigmoid Hardswish
LogSigmoid Tanh Sigmoid GLU Identity Flatten"""

LAYERS = [
    *[(name, (), {}, 4 * torch.linspace(-2, 2.1, 48).reshape(2, 4, 6)) for name in ACTIVATIONS.split()],
    ("ReLU", (False,), {}, (3, 4)),
    ("LeakyReLU", (0.2,), {}, (3, 4)),
    ("ELU", (), {"alpha": 0.5}, (3, 4)),
    ("GELU", ("tanh",), {}, (3, 4)),
    ("Softplus", (2, 1), {}, (3, 4)),
    ("Hardtanh", (-0.5, 0.25), {}, (3, 4)),
    ("GLU", (), {"dim": 0}, (4, 3)),
    *[(name, (), {"dim": dim}, (2, 3, 20)) for name in ("Softmax", "LogSoftmax") for dim in (0, 1, -1)],
    ("Flatten", (), {"start_dim": 0, "end_dim": 1}, (2, 3, 4)),
    ("Unflatten", (-1, (2, -1)), {}, (3, 8)),
    ("Dropout", (0.0,), {}, (3, 4)),
    ("Dropout", (1.0,), {}, (3, 4)),
    ("Linear", (5, 3), {}, (4, 5)),
    ("Linear", (5, 3, False), {}, (2, 4, 5)),
    ("Linear", (5, 3), {}, (5,)),
    ("Conv1d", (3, 4, 3), {}, (2, 3, 9)),
    ("Conv1d", (4, 6, 3, 2, 2, 2, 2, False), {}, (4, 11)),
    ("Conv2d", (1, 6, 5), {"padding": 2}, (3, 1, 28, 28)),
    ("Conv2d", (6, 16, 5), {}, (13, 6, 14, 14)),
    ("Conv2d", (16, 12, 5), {}, (7, 16, 5, 5)),
    ("Conv2d", (4, 3, 1), {}, (2, 4, 5, 6)),
    ("Conv2d", (4, 8, (3, 2)), {"groups": 4, "stride": (2, 1), "padding": (1, 2)}, (2, 4, 7, 12)),
    ("Conv2d", (3, 2, (2, 4)), {"padding": "same", "dilation": (3, 1)}, (2, 3, 6, 7)),
    ("Conv2d", (3, 2, 3), {"padding": "valid", "stride": 2}, (3, 6, 7)),
    *[
        ("Conv2d", (2, 3, (3, 4)), {"padding": padding, "padding_mode": mode}, (2, 2, 5, 6))
        for mode in ("reflect", "replicate", "circular")
        for padding in (1, (2, 1), "same", "valid")
    ],
    ("Conv3d", (2, 4, (2, 3, 2)), {"padding": 1, "stride": (1, 2, 1)}, (2, 2, 4, 5, 3)),
    ("MaxPool1d", (3, 2, 1), {"return_indices": True}, (2, 3, 10)),
    ("MaxPool2d", (2,), {}, (2, 3, 7, 8)),
    ("MaxPool2d", (3, 2, 1, 1, True, True), {}, torch.ones(2, 6, 6)),
    ("MaxPool3d", ((2, 1, 3),), {"ceil_mode": True}, (2, 2, 5, 4, 7)),
    ("AvgPool1d", (3, 2, 1, True, False), {}, (2, 3, 10)),
    ("AvgPool2d", ((2, 3),), {"divisor_override": 5}, (2, 3, 7, 8)),
    ("AvgPool3d", (2,), {"padding": 1}, (2, 2, 5, 4, 7)),
    ("AdaptiveAvgPool1d", (7,), {}, (2, 3, 4)),
    ("AdaptiveAvgPool2d", (1,), {}, (2, 3, 7, 8)),
    ("AdaptiveAvgPool2d", ((3, 5),), {}, (3, 7, 8)),
    ("AdaptiveAvgPool3d", ((2, 3, 2),), {}, (2, 2, 5, 4, 7)),
    ("AdaptiveMaxPool1d", (3, True), {}, (2, 3, 10)),
    ("AdaptiveMaxPool2d", ((3, 5),), {"return_indices": True}, (2, 3, 7, 8)),
    ("AdaptiveMaxPool3d", (2,), {}, (2, 5, 4, 7)),
    ("LayerNorm", (20,), {}, (2, 3, 20)),
    ("LayerNorm", ((3, 4), 0.1), {"bias": False}, (2, 3, 4)),
    ("LayerNorm", (4,), {"elementwise_affine": False}, (4,)),
    ("Embedding", (5, 3), {}, torch.tensor([[0, 4, 4], [2, 1, 4]])),
    ("Embedding", (5, 3, 0), {}, torch.tensor([0, 4, 0, 1], dtype=torch.int32)),
    ("Embedding", (5, 3), {"padding_idx": -1}, torch.tensor([0, 4, 4, 1])),
    ("Embedding", (5, 3), {"max_norm": 0.9, "norm_type": 1.5}, torch.tensor([0, 4, 4, 1])),
    ("Embedding", (5, 3), {"scale_grad_by_freq": True}, torch.tensor([[0, 4, 4], [2, 1, 4]])),
    ("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2, False, 2), {}, (2, 4, 5)),
    ("ConvTranspose2d", (3, 2, (2, 3)), {"stride": 2}, (3, 4, 5)),
    ("ConvTranspose3d", (2, 3, 2), {"padding": (1, 0, 0)}, (2, 2, 3, 2, 3)),
    ("GroupNorm", (2, 6), {}, (3, 6, 4, 5)),
    ("GroupNorm", (1, 6, 0.1, False), {}, (3, 6)),
    ("GroupNorm", (6, 6), {}, (1, 6, 7)),
    ("RMSNorm", (5,), {}, (2, 3, 5)),
    ("RMSNorm", ((3, 5), 0.1, False), {}, (2, 3, 5)),
    ("PReLU", (), {}, torch.tensor([-1.0, 0, 2])),
    ("PReLU", (), {}, torch.tensor(-1.0)),
    ("PReLU", (3,), {"init": 0.1}, (2, 3, 4, 5)),
    ("PReLU", (3,), {}, (4, 3)),
    ("AdaptiveAvgPool2d", ((None, 2),), {}, (2, 3, 7, 8)),
    ("Upsample", (), {"scale_factor": 2}, (2, 3, 4, 5)),
    ("Upsample", ((5, 3),), {"mode": "bilinear", "align_corners": True}, (2, 3, 4, 5)),
    ("ZeroPad2d", ((1, 0, 2, 3),), {}, (2, 3, 4)),
    ("ConstantPad1d", (2, 3.5), {}, (2, 3, 4)),
    ("ReflectionPad2d", (2,), {}, (2, 3, 4)),
    ("ReplicationPad3d", (1,), {}, (2, 2, 3, 4)),
    ("Dropout2d", (1.0,), {}, (2, 3, 4, 5)),
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "args", "options", "x"), LAYERS)
def test_layer(name, args, options, x):
    check_layer(name, args, options, x)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eps": 0.1, "momentum": 0.3},
        {"momentum": None},
        {"affine": False},
        {"track_running_stats": False},
    ],
)
@pytest.mark.parametrize(
    ("rank", "shape"), [(1, (6, 3)), (1, (2, 3, 5)), (2, (2, 3, 4, 5)), (3, (2, 3, 2, 2, 3))]
)
def test_batch_norm(rank, shape, options, training):
    check_layer(f"BatchNorm{rank}d", (3,), options, shape, training=training)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("options", [{}, {"affine": True, "track_running_stats": True, "momentum": 0.3}])
@pytest.mark.parametrize(("rank", "shape"), [(1, (3, 5)), (2, (2, 3, 4, 5)), (3, (2, 3, 2, 2, 3))])
def test_instance_norm(rank, shape, options, training):
    check_layer(f"InstanceNorm{rank}d", (3,), options, shape, training=training)


@pytest.mark.parametrize("size", [(9, 12), (2, 2, 8, 13)])
def test_conv_transpose_output_size(size):
    check_module(
        "ConvTranspose2d",
        (3, 2, 2, (2, 3)),
        {},
        [torch.linspace(-1, 1, 96).reshape(2, 3, 4, 4)],
        {"output_size": size},
    )


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("options", "offsets"),
    [
        ({}, None),
        ({"padding_idx": 4}, None),
        ({}, [0, 2, 2, 5]),
        ({"max_norm": 0.8}, [0, 6]),
        ({"include_last_offset": True, "padding_idx": -1}, [0, 1, 3, 6]),
    ],
)
def test_embedding_bag(mode, options, offsets):
    indices = torch.tensor([0, 4, 4, 2, 1, 2])
    operands = [indices, torch.tensor(offsets)] if offsets else [indices.reshape(3, 2)]
    check_module("EmbeddingBag", (5, 3), options | {"mode": mode}, operands)
    if mode == "sum":
        keyword_args = {"per_sample_weights": torch.linspace(-1, 2, 6).reshape(operands[0].shape)}
        check_module("EmbeddingBag", (5, 3), options | {"mode": mode}, operands, keyword_args)


def test_containers():
    nn = torch.nn
    shared = nn.Linear(3, 3)
    inner = nn.Sequential(OrderedDict(norm=nn.BatchNorm1d(3), act=nn.PReLU()))
    source = """(function(nn) local shared = nn.Linear(3, 3)
      return nn.Sequential{shared, nn.Sequential{{"norm", nn.BatchNorm1d(3)}, {"act", nn.PReLU()}}, shared}
    end)(sh.nn)"""
    check_against_source(
        source, nn.Sequential(shared, inner, shared), [torch.linspace(-1, 2, 12).reshape(4, 3).sin()]
    )


TOSTRING_CASES = [
    ("Linear", 4, 2, False),
    ("Conv1d", 4, 2, 3),
    ("Conv2d", 4, 2, 3, 2, 1, 2, 2, False, "reflect"),
    ("Conv2d", 4, 2, 3, 1, "same"),
    ("ConvTranspose2d", 4, 2, (3, 2), 2, 1, 1),
    ("BatchNorm2d", 3),
    ("InstanceNorm1d", 3),
    ("LayerNorm", 3),
    ("GroupNorm", 2, 4),
    ("Embedding", 5, 3, 0),
    ("EmbeddingBag", 5, 3),
    ("MaxPool2d", 2),
    ("AvgPool2d", (2, 3)),
    ("AdaptiveAvgPool2d", 1),
    ("Dropout", 0.25),
    ("ReLU", True),
    ("ZeroPad2d", 1),
    ("TransformerEncoderLayer", 8, 2),
    *[(name,) for name in ("ReLU", "LeakyReLU", "ELU", "GELU", "Softplus", "Hardtanh", "PReLU", "MSELoss")],
]


def test_tostring_matches_repr():
    """Ignores the format of booleans and strings, the subclass of `out_proj`, and norms' `bias`."""
    layers = ", ".join(f"sh.nn.{name}({format_lua_arguments(*args)})" for name, *args in TOSTRING_CASES)
    code = f"return {{text = sh.tensor({{tostring(sh.nn.Sequential{{{layers}}}):byte(1, -1)}}, 'uint8')}}"
    expected = str(torch.nn.Sequential(*[getattr(torch.nn, name)(*args) for name, *args in TOSTRING_CASES]))
    for old, new in [("True", "true"), ("False", "false"), ("'", ""), ("NonDynamicallyQuantizable", "")]:
        expected = expected.replace(old, new)
    expected = re.sub(r"(affine=\w+), bias=\w+", r"\1", expected)
    assert bytes(run_lua(code)["text"].tolist()).decode() == expected


def test_dropout_in_eval_mode_is_identity():
    check_layer("Dropout", (), {}, (3, 4), training=False)
