"""`shears prune` on random ONNX graphs: never worse than one shot, and its errors are ONNX Runtime's."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_harness import create_session

EPISODES, STEPS, WIDTH = 10, 12, 24
BODIES = ["mlp", "recurrent", "convolutional"]
BATCH_DECLARATIONS = ["dynamic", "fixed", "false", "inconsistent", "absent"]
HEADS = {"values": "l2", "probabilities": "kl", "choice": "top1", "embedding": "cosine"}


class GraphBuilder:
    def __init__(self, random):
        self.random, self.nodes, self.initializers = random, [], []

    def add_constant(self, value):
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_weight(self, shape, fan_in):
        scale = self.random.choice([0.3, 1, 2]) / np.sqrt(fan_in)
        return self.add_constant(self.random.normal(0, scale, shape).astype(np.float32))

    def add_node(self, op_type, *inputs, name=None, **attributes):
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def add_linear(self, x, input_count, output_count):
        return self.add_node("MatMul", x, self.add_weight((input_count, output_count), input_count))

    def add_reshape(self, x, shape):
        return self.add_node("Reshape", x, self.add_constant(np.array(shape)))


def build_model(random, body, declaration, heads):
    builder = GraphBuilder(random)
    input_batch = {"fixed": [1], "inconsistent": [1], "absent": []}.get(declaration, ["batch"])
    output_batch = ["N"] if declaration == "inconsistent" else input_batch
    batch_size = -1 if declaration == "dynamic" else 1

    def describe(name, shape, dtype=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, dtype, shape)

    inputs, outputs = [describe("obs", [*input_batch, 16])], []
    if body == "convolutional":
        x = builder.add_reshape("obs", [batch_size, 2, 8])
        x = builder.add_node("Conv", x, builder.add_weight((4, 2, 3), 6))
    else:
        x = builder.add_linear(builder.add_reshape("obs", [batch_size, 16]), 16, WIDTH)
    x = builder.add_reshape(builder.add_node("Tanh", x), [batch_size, WIDTH] if input_batch else [WIDTH])
    x = builder.add_linear(x, WIDTH, WIDTH)
    if body == "recurrent":
        inputs.append(describe("h_in", [*input_batch, WIDTH]))
        x = builder.add_node("Add", x, builder.add_linear("h_in", WIDTH, WIDTH))
    x = builder.add_node("Tanh", x, name="h_out")

    for head in heads:
        y = builder.add_linear(x, WIDTH, 5)
        if head == "choice":
            builder.add_node("ArgMax", y, name=head, axis=-1)
            outputs.append(describe(head, [*output_batch, 1], TensorProto.INT64))
        else:
            builder.add_node("Softmax" if head == "probabilities" else "Identity", y, name=head)
            outputs.append(describe(head, [*output_batch, 5]))
    if body == "recurrent":
        outputs.append(describe("h_out", [*output_batch, WIDTH]))
    graph = helper.make_graph(builder.nodes, "model", inputs, outputs, builder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def run_episode(path, episode):
    """Each output by name, as [steps, values]."""
    session = create_session(path)
    shapes = {port.name: [1] * (len(port.shape) - 1) + [port.shape[-1]] for port in session.get_inputs()}
    feeds, steps = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}, []
    for row in episode:
        feeds["obs"] = row.reshape(shapes["obs"])
        steps.append(
            dict(zip([port.name for port in session.get_outputs()], session.run(None, feeds), strict=True))
        )
        if "h_in" in feeds:
            feeds["h_in"] = steps[-1]["h_out"]
    return {name: np.stack([step[name].ravel() for step in steps]).astype(float) for name in steps[0]}


def compute_error(metric, actual, expected):
    if metric == "kl":
        return (expected * np.log(expected / actual)).sum(1).mean()
    if metric == "top1":
        return (actual != expected).mean()
    if metric == "cosine":
        norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
        return (1 - (actual * expected).sum(1) / norms).mean()
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("declaration", BATCH_DECLARATIONS)
@pytest.mark.parametrize("body", BODIES)
def test_result_beats_one_shot_and_error_matches_peer(tmp_path, body, declaration):
    seed = [
        BODIES.index(body),
        BATCH_DECLARATIONS.index(declaration),
        int(os.environ.get("SHEARS_SEED", "0")),
    ]
    random = np.random.default_rng(seed)
    heads = [str(head) for head in random.choice(list(HEADS), random.integers(1, 4), replace=False)]
    onnx.save(build_model(random, body, declaration, heads), tmp_path / "dense.onnx")
    log = random.normal(size=(EPISODES, STEPS, 16)).astype(np.float32)
    np.save(tmp_path / "log.npy", log)
    expected = run_episode(tmp_path / "dense.onnx", log[-1])  # the last tenth is held out
    sparsity = random.choice([0.3, 0.5, 0.8])

    max_errors = []
    uses_default_steps = body == "mlp" and declaration == "dynamic"  # 3,000 steps are too slow for every case
    for steps in [
        0,
        None if uses_default_steps else random.choice([1, 20, 60 if body == "recurrent" else 200]),
    ]:
        arguments = (
            f"prune dense.onnx --calibration log.npy --sparsity {sparsity} -o small.onnx --json".split()
        )
        arguments += [] if steps is None else ["--steps", str(steps)]
        command = [os.path.abspath(os.environ["SHEARS"]), *arguments]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        entries = json.loads(process.stdout)["error"]["metrics"]
        assert [(entry["name"], entry["metric"]) for entry in entries] == [
            (head, HEADS[head]) for head in heads
        ]
        actual = run_episode(tmp_path / "small.onnx", log[-1])
        errors = [compute_error(HEADS[head], actual[head], expected[head]) for head in heads]
        assert [entry["error"] for entry in entries] == pytest.approx(errors, rel=1e-3, abs=1e-6)
        max_errors.append(max(errors))
    assert max_errors[1] <= max_errors[0] + 1e-6
