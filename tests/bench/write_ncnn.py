"""Writes the benchmark's CNNs and perceptrons in ncnn's format: the layers as text, and their weights."""

from pathlib import Path

import numpy as np
from onnx_graph import Graph, Node, quantize_weights

MAGIC_NUMBER = 7767517
FLOAT32_TAG, INT8_TAG = 0, 0x000D4B38
# Parameters are ID=VALUE. The ID of an array is -23300 - ID, and its first value is its length.
ACTIVATIONS = {None: "", "Relu": "9=1", "Relu6": "9=3 -23310=2,0.0,6.0"}
SIMPLE_LAYERS = {
    "Add": ("BinaryOp", "0=0"),
    "Mul": ("BinaryOp", "0=2"),
    "Concat": ("Concat", "0=0"),
    "Elu": ("ELU", "0=1.0"),
    "Flatten": ("Flatten", ""),
    "GlobalAveragePool": ("Pooling", "0=1 4=1"),
    "Sigmoid": ("Sigmoid", ""),
    "Tanh": ("TanH", ""),
}


class Writer:
    def __init__(self, graph: Graph, is_int8: bool) -> None:
        self.graph, self.is_int8 = graph, is_int8
        self.lines: list[str] = []
        self.weights = bytearray()
        self.blob_count = 0
        self.copies: dict[
            str, list[str]
        ] = {}  # a blob has one consumer, so a Split layer copies shared values

    def add_line(self, layer: str, inputs: list[str], outputs: list[str], parameters: str = "") -> None:
        blobs = " ".join(inputs + outputs)
        self.lines.append(f"{layer} layer{len(self.lines)} {len(inputs)} {len(outputs)} {blobs} {parameters}")
        self.blob_count += len(outputs)

    def add_layer(self, layer: str, inputs: list[str], outputs: list[str], parameters: str = "") -> None:
        blobs = [self.copies[name].pop() if name in self.copies else name for name in inputs]
        for name in outputs:
            copies = [f"{name}.copy{index}" for index in range(len(self.graph.find_consumers(name)))]
            if len(copies) + (name in self.graph.outputs) > 1:
                self.copies[name] = copies
        sources = {x: x + ".shared" if x in self.copies and x in self.graph.outputs else x for x in outputs}
        self.add_line(layer, blobs, list(sources.values()), parameters)
        for name in filter(self.copies.__contains__, outputs):
            self.add_line("Split", [sources[name]], self.copies[name] + [name] * (name in self.graph.outputs))

    def add_weighted_layer(self, node: Node) -> None:
        weights, bias = (self.graph.constants[name] for name in node.inputs[1:])
        group_count = node.attributes.get("group", 1)
        if self.is_int8:
            levels, scales = quantize_weights(weights)
            input_limit = max(map(abs, self.graph.ranges[node.inputs[0]]))
            padding = np.zeros(-levels.size % 4, np.int8)
            arrays = [np.uint32(INT8_TAG), levels, padding, bias, 1 / scales, np.float32(127 / input_limit)]
        else:
            arrays = [np.uint32(FLOAT32_TAG), weights, bias]
        self.weights += b"".join(array.tobytes() for array in arrays)
        parameters = f"0={len(weights)} 8={int(self.is_int8)} {ACTIVATIONS[node.activation]}"
        if node.operator == "Gemm":
            layer, parameters = "InnerProduct", f"{parameters} 1=1 2={weights.size}"
        else:
            layer = "ConvolutionDepthWise" if group_count > 1 else "Convolution"
            stride, padding_size = node.attributes["strides"][0], node.attributes["pads"][0]
            parameters += (
                f" 1={weights.shape[-1]} 3={stride} 4={padding_size} 5=1 6={weights.size} 7={group_count}"
            )
        self.add_layer(layer, node.inputs[:1], node.outputs, parameters)

    def add_node(self, node: Node) -> None:
        if node.operator in ("Conv", "Gemm"):
            self.add_weighted_layer(node)
        elif node.operator == "MaxPool":
            size, stride, padding = (node.attributes[name][0] for name in ("kernel_shape", "strides", "pads"))
            self.add_layer("Pooling", node.inputs, node.outputs, f"0=0 1={size} 2={stride} 3={padding} 5=1")
        elif node.operator == "Split":
            sizes = [len(node.outputs), *(self.graph.shapes[name][1] for name in node.outputs)]
            self.add_layer("Slice", node.inputs[:1], node.outputs, "-23300=" + ",".join(map(str, sizes)))
        else:
            layer, parameters = SIMPLE_LAYERS[node.operator]
            outputs = [node.outputs[0] + ".sum"] if node.activation else node.outputs
            self.add_layer(layer, node.inputs, outputs, parameters)
            if node.activation:
                layer, parameters = ("ReLU", "") if node.activation == "Relu" else ("Clip", "0=0.0 1=6.0")
                self.add_layer(layer, outputs, node.outputs, parameters)


def write_ncnn(is_int8: bool, source: Path, output: Path) -> None:
    """The weights go to `output` with the suffix .weights."""
    graph = Graph(source)
    graph.fuse_activations()
    graph.require_operators({"Conv", "Gemm", "MaxPool", "Split", *SIMPLE_LAYERS})
    graph.calibrate()
    writer = Writer(graph, is_int8)
    for name in graph.inputs:
        writer.add_layer("Input", [], [name])
    for node in graph.nodes:
        writer.add_node(node)
    output.with_suffix(".weights").write_bytes(writer.weights)
    output.write_text(
        "\n".join([str(MAGIC_NUMBER), f"{len(writer.lines)} {writer.blob_count}", *writer.lines, ""])
    )
