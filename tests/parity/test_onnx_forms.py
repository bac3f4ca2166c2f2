"""Cases that the node tests omit, against ONNX Runtime: old opsets, rare layers, and PyTorch exports."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx_harness import Job, assert_agree, run_job, run_peer

generator = np.random.default_rng(0)
ROUND_TRIP = "local model = sh.load(path) sh.save(model, exported) return model(table.unpack(inputs))"


def create_normal(*shape):
    return generator.standard_normal(shape, dtype=np.float32)


def create_recurrent_case(kind, directions=1, **attributes):
    rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * 3
    initializers = [
        create_normal(directions, rows, 4),
        create_normal(directions, rows, 3),
        create_normal(directions, 2 * rows),
    ]
    initializers += [np.array([5, 0, 2], np.int32), create_normal(directions, 3, 3)]
    return kind, 14, (5, 3, 4), initializers, {"hidden_size": 3, **attributes}


IMAGE_SHAPE = (2, 4, 7, 6)
# The operator, the opset, the input's shape, the other inputs, and the attributes.
FORMS = [
    ("Slice", 9, IMAGE_SHAPE, [], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 3]}),
    ("Pad", 9, IMAGE_SHAPE, [], {"pads": [0, 0, 2, 0, 0, 0, 1, 3], "mode": "reflect"}),
    ("Pad", 7, IMAGE_SHAPE, [], {"pads": [0, 1, 2, 0, 0, 0, -1, 3], "value": 1.5}),
    ("Upsample", 7, IMAGE_SHAPE, [], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    ("Upsample", 9, IMAGE_SHAPE, [np.float32([1, 1, 2, 3])], {}),
    ("Resize", 10, IMAGE_SHAPE, [np.float32([1, 1, 0.6, 1.7])], {}),
    ("Resize", 11, IMAGE_SHAPE, [np.float32([]), np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
    ("Softmax", 11, IMAGE_SHAPE, [], {"axis": 2}),
    ("LogSoftmax", 7, IMAGE_SHAPE, [], {}),
    ("Clip", 7, IMAGE_SHAPE, [], {"min": -0.5}),
    ("Split", 11, IMAGE_SHAPE, [], {"split": [1, 3], "axis": 1}),
    ("TopK", 9, IMAGE_SHAPE, [], {"k": 2}),
    ("ReduceL2", 11, IMAGE_SHAPE, [], {"axes": [-1, 1], "keepdims": 0}),
    ("Dropout", 7, IMAGE_SHAPE, [], {"ratio": 0.3}),
    ("PRelu", 9, IMAGE_SHAPE, [create_normal(4, 1, 1)], {}),
    (
        "Gemm",
        9,
        (4, 3),
        [create_normal(5, 4), create_normal(1, 5)],
        {"alpha": 0.5, "beta": 2.0, "transA": 1, "transB": 1},
    ),
    ("Gemm", 11, (3, 4), [create_normal(4, 5), create_normal(3, 5)], {"beta": 2.0}),
    (
        "Conv",
        11,
        IMAGE_SHAPE,
        [create_normal(6, 2, 2, 4), create_normal(6)],
        {"auto_pad": "SAME_LOWER", "group": 2},
    ),
    ("Conv", 11, IMAGE_SHAPE, [create_normal(3, 4, 4, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", 11, IMAGE_SHAPE, [create_normal(3, 4, 2, 2)], {"pads": [0, 3, 2, 1], "dilations": [2, 1]}),
    (
        "ConvTranspose",
        11,
        IMAGE_SHAPE,
        [create_normal(4, 3, 3, 3), create_normal(3)],
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    ),
    (
        "ConvTranspose",
        11,
        IMAGE_SHAPE,
        [create_normal(4, 1, 3, 4)],
        {"auto_pad": "SAME_LOWER", "strides": [2, 1], "group": 4},
    ),
    (
        "ConvTranspose",
        11,
        IMAGE_SHAPE,
        [create_normal(4, 3, 3, 3)],
        {"pads": [0, 2, 1, 0], "strides": [2, 3], "output_padding": [1, 2]},
    ),
    ("MaxPool", 8, IMAGE_SHAPE, [], {"kernel_shape": [3, 3], "pads": [2, 0, 0, 2]}),
    ("AveragePool", 7, IMAGE_SHAPE, [], {"kernel_shape": [3, 3], "pads": [2, 0, 0, 2], "strides": [2, 1]}),
    (
        "BatchNormalization",
        9,
        (3, 4, 2, 2, 2),
        [create_normal(4), create_normal(4), create_normal(4), create_normal(4) ** 2],
        {},
    ),
    create_recurrent_case("LSTM", direction="reverse"),
    create_recurrent_case("LSTM", 2, direction="bidirectional"),
    create_recurrent_case(
        "LSTM", activations=["HardSigmoid", "Tanh", "Tanh"], activation_alpha=[0.2], activation_beta=[0.5]
    ),
    create_recurrent_case("LSTM", clip=0.7),
    create_recurrent_case("GRU", 2, direction="bidirectional"),
    create_recurrent_case("GRU", linear_before_reset=1, direction="reverse"),
    create_recurrent_case("GRU", clip=0.7, direction="reverse"),
    create_recurrent_case("GRU", linear_before_reset=1, activations=["Sigmoid", "Softsign"]),
    create_recurrent_case("RNN", 2, direction="bidirectional", activations=["Relu", "Relu"]),
]
OUTPUT_COUNTS = {"Split": 2, "TopK": 2, "LSTM": 3, "GRU": 2, "RNN": 2}


def check_round_trip(directory, model, inputs):
    expected = run_peer(model, inputs)
    job = run_job(directory, Job(model, inputs, ROUND_TRIP))
    assert_agree(job.results, expected)
    onnx.checker.check_model(job.exported)
    assert_agree(run_peer(job.exported, inputs), expected)


@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form[0]}-{form[1]}")
def test_form(form, tmp_path):
    op_type, opset, shape, initializers, attributes = form
    weights = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(initializers)]
    outputs = [f"y{i}" for i in range(OUTPUT_COUNTS.get(op_type, 1))]
    node = helper.make_node(op_type, ["x", *(weight.name for weight in weights)], outputs, **attributes)
    source = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(
        [node], "form", [source], [onnx.ValueInfoProto(name=name) for name in outputs], weights
    )
    check_round_trip(
        tmp_path,
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7),
        [create_normal(*shape)],
    )


class Policy(torch.nn.Module):
    """When exported at batch size 1, its initial states, shapes and token are fixed to that size."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.token, self.gru = (
            nn.Parameter(torch.randn(1, 1, 8)),
            nn.GRU(4, 4, 2, batch_first=True, bidirectional=True),
        )
        self.attention, self.head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(48, 3)

    def forward(self, x):
        sequence, state = self.gru(x)
        sequence = self.attention(torch.cat([self.token, sequence], 1))
        return self.head(sequence.reshape(1, 48) - sequence.mean()), state


@pytest.mark.parametrize("opset", [14, 17, 20])
def test_export_at_batch_1_runs_at_batch_3(opset, tmp_path):
    torch.manual_seed(0)
    model, path, rows = Policy().eval(), tmp_path / "policy.onnx", create_normal(3, 1, 5, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.zeros(1, 5, 4),), path, dynamo=False, opset_version=opset)
    check_round_trip(tmp_path, path, [rows[0]])
    actions, states = zip(*(run_peer(path, [row]) for row in rows), strict=True)
    expected = [np.concatenate(actions), np.concatenate(states, 1)]
    code = "return sh.load(path)(inputs[1])"
    assert_agree(run_job(tmp_path, Job(path, [rows[:, 0]], code)).results, expected)


def test_float16_round_trip_preserves_dtype(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8), torch.nn.PReLU(8)).half()
    path, inputs = tmp_path / "half.onnx", [create_normal(1, 4).astype(np.float16)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.zeros(1, 4).half(),), path, dynamo=False, opset_version=14)
    job = run_job(tmp_path, Job(path, inputs, ROUND_TRIP))
    onnx.checker.check_model(job.exported, full_check=True)
    assert_agree(job.results, run_peer(path, inputs), 4e-3)
    assert_agree(run_peer(job.exported, inputs), run_peer(path, inputs), 0)
