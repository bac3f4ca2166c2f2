"""An ONNX graph with its constants resolved and its values measured, as the converters need it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

Arrays = dict[str, np.ndarray]


def create_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def load_samples(path: Path) -> list[Arrays]:
    arrays = dict(np.load(path))
    return [dict(zip(arrays, map(np.array, row), strict=True)) for row in zip(*arrays.values(), strict=True)]


def list_operators(path: Path) -> set[str]:
    """Includes those of subgraphs."""
    graphs, operators = [onnx.load(path).graph], set()
    while graphs:
        for node in graphs.pop().node:
            operators.add(node.op_type)
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return operators


def quantize_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns symmetric int8 levels, and a scale for each index of the first axis."""
    rows = weights.reshape(len(weights), -1)
    scales = np.maximum(np.abs(rows).max(1) / 127, np.float32(1e-10))
    return np.rint(rows / scales[:, None]).astype(np.int8).reshape(weights.shape), scales


@dataclass
class Node:
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    activation: str | None = None  # "Relu" or "Relu6", after `fuse_activations`


class Graph:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, onnx.load(path)
        graph = self.model.graph
        self.constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.inputs = [port.name for port in graph.input if port.name not in self.constants]
        self.outputs = [port.name for port in graph.output]
        self.nodes: list[Node] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.ranges: dict[str, tuple[float, float]] = {}  # each includes 0
        for node in graph.node:
            attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            if node.op_type == "Constant" and "value" in attributes:
                self.constants[node.output[0]] = onnx.numpy_helper.to_array(attributes["value"])
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.nodes.append(Node(node.op_type, list(node.input), list(node.output), attributes))

    def find_consumers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    def has_weights(self, node: Node) -> bool:
        return node.operator in ("Conv", "Gemm", "MatMul") and node.inputs[1] in self.constants

    def require_operators(self, operators: set[str]) -> None:
        if unsupported := {node.operator for node in self.nodes} - operators:
            raise ValueError(f"the benchmark's converter does not support {min(unsupported)}")

    def fuse_activations(self) -> None:
        """Merges each Relu and Clip to [0, 6] into the Conv, Gemm or Add that feeds only it."""
        for node in [node for node in self.nodes if node.operator in ("Conv", "Gemm", "Add")]:
            match self.find_consumers(node.outputs[0]):
                case [Node("Relu") as consumer]:
                    node.activation = "Relu"
                case [Node("Clip") as consumer] if [self.constants[x] for x in consumer.inputs[1:]] == [0, 6]:
                    node.activation = "Relu6"
                case _:
                    continue
            node.outputs = consumer.outputs
            self.nodes.remove(consumer)

    def calibrate(self) -> None:
        """Sets `shapes` and `ranges` from the calibration samples."""
        names = [name for node in self.nodes for name in node.outputs if name]
        probe = onnx.load(self.path)
        probe.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in names if name not in self.outputs
        )
        session = create_session(probe.SerializeToString())
        for sample in load_samples(self.path.with_name("calibration.npz")):
            for name, values in [*sample.items(), *zip(names, session.run(names, sample), strict=True)]:
                low, high = self.ranges.get(name, (0.0, 0.0))
                self.ranges[name] = (
                    min(low, float(values.min(initial=0))),
                    max(high, float(values.max(initial=0))),
                )
                self.shapes[name] = values.shape

    def get_quantization(self, name: str) -> tuple[float, int]:
        """Returns the scale and the zero point of a value as uint8."""
        low, high = self.ranges[name]
        scale = max(high - low, 1e-6) / 255
        return scale, round(-low / scale)
