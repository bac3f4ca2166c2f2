"""Writes the benchmark's CNNs and perceptrons as .tflite files, which LiteRT runs with XNNPACK.

Inputs and outputs are float32, and images are channels-last.
"""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx_graph import Graph, Node, quantize_weights

Quantization = tuple[Any, int]  # the scale or scales, and the zero point

ACTIVATIONS = {None: "NONE", "Relu": "RELU", "Relu6": "RELU6"}
UNARY_OPERATORS = {"Elu": "ELU", "Sigmoid": "LOGISTIC", "Tanh": "TANH"}
OTHER_OPERATORS = {"Conv", "Gemm", "MaxPool", "GlobalAveragePool", "Flatten", "Add", "Mul", "Concat", "Split"}
REQUIRED_QUANTIZATION = {"Sigmoid": (1 / 256, -128), "Tanh": (1 / 128, 0)}


def create_table(name: str, /, **fields: Any) -> Any:
    table = getattr(schema, name + "T")()
    vars(table).update(fields)
    return table


class Writer:
    """`precision` is "float32", "static" (int8 throughout) or "dynamic" (inputs quantized in each run)."""

    def __init__(self, graph: Graph, precision: str) -> None:
        self.graph, self.precision = graph, precision
        self.subgraph = create_table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model = create_table(
            "Model", version=3, subgraphs=[self.subgraph], buffers=[create_table("Buffer")], operatorCodes=[]
        )
        self.indices: dict[str, int] = {}
        self.quantizations: list[Any] = []  # by tensor index

    def add_tensor(self, shape: Any, quantization: Quantization | None = None, axis: int = 0) -> int:
        tensor = create_table("Tensor", shape=list(shape), name=f"tensor{len(self.quantizations)}")
        if quantization:
            scales = np.ravel(quantization[0]).tolist()
            zero_points = [quantization[1]] * len(scales)
            tensor.type = schema.TensorType.INT8
            tensor.quantization = create_table(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        self.subgraph.tensors.append(tensor)
        self.quantizations.append(quantization)
        return len(self.quantizations) - 1

    def add_constant(
        self, values: np.ndarray, quantization: Quantization | None = None, axis: int = 0
    ) -> int:
        index = self.add_tensor(values.shape, quantization, axis)
        tensor = self.subgraph.tensors[index]
        tensor.type, tensor.buffer = (
            getattr(schema.TensorType, values.dtype.name.upper()),
            len(self.model.buffers),
        )
        self.model.buffers.append(create_table("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def add_integers(self, values: Any) -> int:
        return self.add_constant(np.array(values, np.int32))

    def get_shape(self, name: str) -> list[int]:
        batch, channels, *sizes = self.graph.shapes[name]
        return [batch, *sizes, channels]

    def add_value(self, name: str, quantization: Quantization | None = None) -> int:
        """In static int8, `quantization` defaults to that of the value's range."""
        if self.precision == "static":
            scale, zero_point = self.graph.get_quantization(name)
            self.indices[name] = self.add_tensor(
                self.get_shape(name), quantization or (scale, zero_point - 128)
            )
        else:
            self.indices[name] = self.add_tensor(self.get_shape(name))
        return self.indices[name]

    def add_operator(
        self, name: str, inputs: list[int], outputs: list[int], table: str = "", **fields: Any
    ) -> int:
        """`table` is the name of the operator's options, without the suffix. Returns the first output."""
        code, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        operator = create_table("Operator", opcodeIndex=len(codes), inputs=inputs, outputs=outputs)
        codes.append(create_table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table + "Options")
            operator.builtinOptions = create_table(table + "Options", **fields)
        self.subgraph.operators.append(operator)
        return outputs[0]

    def add_parameters(self, node: Node, is_depthwise: bool = False) -> list[int]:
        weights, bias = (self.graph.constants[name] for name in node.inputs[1:])
        axis = 3 if is_depthwise else 0
        order = (1, 2, 3, 0) if is_depthwise else (0, *range(2, weights.ndim), 1)
        if self.precision == "float32":
            return [self.add_constant(weights.transpose(order)), self.add_constant(bias)]
        levels, scales = quantize_weights(weights)
        weight_index = self.add_constant(levels.transpose(order), (scales, 0), axis)
        if self.precision == "dynamic":
            return [weight_index, self.add_constant(bias)]
        scales = scales * self.quantizations[self.indices[node.inputs[0]]][0]
        return [weight_index, self.add_constant(np.rint(bias / scales).astype(np.int32), (scales, 0))]

    def add_window(self, node: Node, fields: dict[str, Any]) -> None:
        size, stride, padding = (node.attributes[name][0] for name in ("kernel_shape", "strides", "pads"))
        source = self.indices[node.inputs[0]]
        is_same = stride == 1 and padding == size // 2
        if padding and not is_same:  # XNNPACK merges a PAD into the next operator
            batch, height, width, channels = self.get_shape(node.inputs[0])
            shape = [batch, height + 2 * padding, width + 2 * padding, channels]
            sizes = self.add_integers([[0, 0], [padding, padding], [padding, padding], [0, 0]])
            padded = self.add_tensor(shape, self.quantizations[source])
            source = self.add_operator("PAD", [source, sizes], [padded], "Pad")
        fields |= {"padding": getattr(schema.Padding, "SAME" if is_same else "VALID")}
        fields |= {"strideW": stride, "strideH": stride}
        if node.operator == "MaxPool":
            outputs = [self.add_value(node.outputs[0], self.quantizations[source])]
            self.add_operator(
                "MAX_POOL_2D", [source], outputs, "Pool2D", filterWidth=size, filterHeight=size, **fields
            )
            return
        is_depthwise = node.attributes["group"] > 1
        inputs, outputs = (
            [source, *self.add_parameters(node, is_depthwise)],
            [self.add_value(node.outputs[0])],
        )
        if is_depthwise:
            self.add_operator(
                "DEPTHWISE_CONV_2D", inputs, outputs, "DepthwiseConv2D", depthMultiplier=1, **fields
            )
        else:
            self.add_operator("CONV_2D", inputs, outputs, "Conv2D", **fields)

    def add_node(self, node: Node) -> None:
        inputs = [self.indices[name] for name in node.inputs if name in self.indices]
        fields = {
            "fusedActivationFunction": getattr(schema.ActivationFunctionType, ACTIVATIONS[node.activation])
        }
        if node.operator in ("Conv", "MaxPool"):
            self.add_window(node, fields)
            return
        quantization = REQUIRED_QUANTIZATION.get(node.operator)
        if node.operator in ("Flatten", "Split"):
            quantization = self.quantizations[inputs[0]]
        outputs = [self.add_value(name, quantization) for name in node.outputs]
        match node.operator:
            case "Gemm":
                inputs += self.add_parameters(node)
                fields["asymmetricQuantizeInputs"] = self.precision == "dynamic"
                self.add_operator("FULLY_CONNECTED", inputs, outputs, "FullyConnected", **fields)
            case "Add" | "Mul":
                self.add_operator(node.operator.upper(), inputs, outputs, node.operator, **fields)
            case "GlobalAveragePool":
                self.add_operator(
                    "MEAN", [*inputs, self.add_integers([1, 2])], outputs, "Reducer", keepDims=True
                )
            case "Flatten":
                self.add_operator(
                    "RESHAPE", [*inputs, self.add_integers(self.get_shape(node.outputs[0]))], outputs
                )
            case "Concat":
                self.add_operator("CONCATENATION", inputs, outputs, "Concatenation", axis=1)
            case "Split":
                self.add_operator(
                    "SPLIT", [self.add_integers(1), *inputs], outputs, "Split", numSplits=len(outputs)
                )
            case _:
                self.add_operator(UNARY_OPERATORS[node.operator], inputs, outputs)

    def serialize(self) -> bytes:
        is_static = self.precision == "static"
        for name in self.graph.inputs:
            index = self.add_tensor(self.get_shape(name)) if is_static else self.add_value(name)
            self.subgraph.inputs.append(index)
            if is_static:
                self.add_operator("QUANTIZE", [index], [self.add_value(name)])
        for node in self.graph.nodes:
            self.add_node(node)
        for name in self.graph.outputs:
            index = self.indices[name]
            if is_static:
                index = self.add_operator("DEQUANTIZE", [index], [self.add_tensor(self.get_shape(name))])
            self.subgraph.outputs.append(index)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return builder.Output()


def write_tflite(precision: str, source: Path, output: Path) -> None:
    graph = Graph(source)
    graph.fuse_activations()
    graph.require_operators({*UNARY_OPERATORS, *OTHER_OPERATORS})
    graph.calibrate()
    for node in graph.nodes:
        if node.operator == "Concat":  # its inputs must have the scale of its output
            graph.ranges |= dict.fromkeys(node.inputs, graph.ranges[node.outputs[0]])
    output.write_bytes(Writer(graph, precision).serialize())
