"""Writes a peer's form of a model: convert.py MODEL.onnx FORMAT OUTPUT. The samples are beside MODEL.onnx."""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx_graph import Graph, Node, load_samples
from onnxruntime import quantization
from write_ncnn import write_ncnn


def fix_shapes(source: Path, output: Path) -> None:
    """Gives each input the example's shape, which OpenVINO and DeepSparse need for their fastest kernels."""
    model, example = onnx.load(source), np.load(source.with_name("example.npz"))
    for port in model.graph.input:
        if port.name in example:
            shape = example[port.name].shape
            port.type.CopyFrom(onnx.helper.make_tensor_type_proto(port.type.tensor_type.elem_type, shape))
    onnx.save(model, output)


def fuse_transformer(source: Path, output: Path) -> None:
    """ONNX Runtime's offline optimizer, which fuses attention."""
    from onnxruntime.transformers import optimizer

    fix_shapes(source, output)
    optimizer.optimize_model(str(output), "bert", opt_level=0).save_model_to_file(str(output))


def check_quantized(path: Path) -> None:
    if not any("Quant" in node.op_type for node in onnx.load(path).graph.node):
        raise ValueError("ONNX Runtime's quantizer finds no layer to quantize")


def quantize_dynamic(prepare: Callable[[Path, Path], None], source: Path, output: Path) -> None:
    """Leaves convolutions in float32, which is faster than ONNX Runtime's ConvInteger."""
    prepare(source, output)
    quantization.quantize_dynamic(
        onnx.load(output),
        output,
        op_types_to_quantize=["MatMul", "Attention", "LSTM"],
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "EnableSubgraph": True},
    )
    check_quantized(output)


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, path: Path) -> None:
        self.samples = iter(load_samples(path))

    def get_next(self) -> Any:
        return next(self.samples, None)


def quantize_static(source: Path, output: Path) -> None:
    """Quantizes a CNN throughout, and otherwise only the inputs of the layers that have weights."""
    fix_shapes(source, output)
    model = onnx.load(output)
    if any(entry.domain == "" and entry.version < 13 for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, 13)  # for a scale per channel
    options: dict[str, Any] = {}
    if not any(node.op_type == "Conv" for node in model.graph.node):
        products, constants = ["MatMul", "Gemm"], Graph(source).constants
        for index, node in enumerate(model.graph.node):
            node.name = f"node{index}"
        options = {
            "op_types_to_quantize": products,
            "nodes_to_exclude": [
                node.name
                for node in model.graph.node
                if node.op_type in products and node.input[1] not in constants
            ],
            "extra_options": {"OpTypesToExcludeOutputQuantization": products},
        }
    reader = CalibrationReader(source.with_name("calibration.npz"))
    quantization.quantize_static(
        model, output, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8, **options
    )
    check_quantized(output)


class IntegerWriter:
    """Spells each layer as QuantizeLinear, ConvInteger or MatMulInteger, Add, Cast and Mul.

    DeepSparse matches that sequence, with uint8 weights and one scale, to its sparse int8 kernels.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, list[onnx.NodeProto]()
        self.quantized: dict[str, list[str]] = {}  # the levels, scale and zero point of a value

    def add_constant(self, values: Any) -> str:
        name = f"integer_constant{len(self.graph.constants)}"
        self.graph.constants[name] = np.asarray(values)
        return name

    def add_node(self, operator: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        name = f"integer_node{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, outputs or [name], name, **attributes))
        return name

    def quantize(self, name: str) -> list[str]:
        if name not in self.quantized:
            scale, zero_point = self.graph.get_quantization(name)
            parameters = [self.add_constant(np.float32(scale)), self.add_constant(np.uint8(zero_point))]
            self.quantized[name] = [self.add_node("QuantizeLinear", [name, *parameters]), *parameters]
        return self.quantized[name]

    def add_layer(self, node: Node) -> None:
        constants, is_convolution = self.graph.constants, node.operator == "Conv"
        weights = constants[node.inputs[1]].T if node.attributes.get("transB") else constants[node.inputs[1]]
        if node.operator == "MatMul":  # its bias is the next node
            [addition] = self.graph.find_consumers(node.outputs[0])
            [bias] = [constants[name] for name in addition.inputs if name in constants]
            node.outputs, addition.outputs = addition.outputs, []
        else:
            bias = constants[node.inputs[2]].reshape((1, -1, 1, 1) if is_convolution else -1)
        levels, input_scale, zero_point = self.quantize(node.inputs[0])
        weight_scale = np.abs(weights).max() / 127
        scale = np.float32(weight_scale * constants[input_scale])
        weight_levels = self.add_constant((np.rint(weights / weight_scale) + 128).astype(np.uint8, order="C"))
        operands = [levels, weight_levels, zero_point, self.add_constant(np.uint8(128))]
        if is_convolution:
            sums = self.add_node("ConvInteger", operands, **node.attributes)
        else:
            sums = self.add_node("MatMulInteger", operands)
        sums = self.add_node("Add", [sums, self.add_constant(np.rint(bias / scale).astype(np.int32))])
        values = self.add_node("Cast", [sums], to=onnx.TensorProto.FLOAT)
        self.add_node("Mul", [values, self.add_constant(scale)], *node.outputs)

    def build_model(self) -> onnx.ModelProto:
        graph = self.graph
        for node in graph.nodes:
            if graph.has_weights(node):
                self.add_layer(node)
            elif node.outputs:
                inputs = list(node.inputs)
                for index, name in enumerate(inputs):  # a CNN's skip connection stays in bytes
                    if node.operator == "Add" and name in self.quantized and len(graph.shapes[name]) == 4:
                        inputs[index] = self.add_node("DequantizeLinear", self.quantized[name])
                self.add_node(node.operator, inputs, *node.outputs, **node.attributes)
        used = {name for node in self.nodes for name in node.input}
        tensors = [
            onnx.numpy_helper.from_array(x, name) for name, x in graph.constants.items() if name in used
        ]
        original = graph.model.graph
        result = onnx.helper.make_graph(self.nodes, "integer", original.input, original.output, tensors)
        return onnx.helper.make_model(result, opset_imports=graph.model.opset_import, ir_version=8)


def write_integer_form(source: Path, output: Path) -> None:
    graph = Graph(source)
    if not any(map(graph.has_weights, graph.nodes)):
        raise ValueError("it has no Conv, Gemm or MatMul to quantize")
    graph.calibrate()
    with tempfile.NamedTemporaryFile(dir=source.parent) as file:
        onnx.save(IntegerWriter(graph).build_model(), file.name, "protobuf")
        fix_shapes(Path(file.name), output)


def write_litert(precision: str, source: Path, output: Path) -> None:
    from write_tflite import write_tflite  # its package is optional

    write_tflite(precision, source, output)


WRITERS: dict[str, Callable[[Path, Path], None]] = {
    "float32.onnx": fix_shapes,
    "fused-float32.onnx": fuse_transformer,
    "static-int8.onnx": quantize_static,
    "dynamic-int8.onnx": partial(quantize_dynamic, fix_shapes),
    "fused-dynamic-int8.onnx": partial(quantize_dynamic, fuse_transformer),
    "static-int8.integer.onnx": write_integer_form,
    "float32.tflite": partial(write_litert, "float32"),
    "static-int8.tflite": partial(write_litert, "static"),
    "dynamic-int8.tflite": partial(write_litert, "dynamic"),
    "float32.param": partial(write_ncnn, False),
    "static-int8.param": partial(write_ncnn, True),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    try:
        WRITERS[sys.argv[2]](Path(sys.argv[1]), Path(sys.argv[3]))
    except ModuleNotFoundError as error:
        sys.exit(f"{error.name} is not installed")
    except Exception as error:  # the quantizer's exceptions share no narrower base
        sys.exit(" ".join(str(error).split()) or repr(error))
