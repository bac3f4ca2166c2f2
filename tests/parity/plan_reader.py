"""Reads and runs a plan in PyTorch, using only the specification in docs/formats.md."""

import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

SPECIFICATION = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
OPCODES = {
    int(number): name for number, name in re.findall(r"^\| (\d+) \| (\w+) \| `\[", SPECIFICATION, re.M)
}


def parse_function_table(kind: str) -> dict[int, str]:
    row = re.findall(rf"^\| {kind} \| (.*) \|$", SPECIFICATION, re.M)[0]
    return {int(number): name for number, name in re.findall(r"(\d+) (\w+)", row)}


UNARY, BINARY = parse_function_table("unary"), parse_function_table("binary")


@dataclass
class Instruction:
    name: str
    operands: list[torch.Tensor]
    quantizations: list[tuple[float, ...]]  # of each operand; empty for floats
    integers: tuple[int, ...]
    reals: tuple[float, ...]


class Plan:
    def __init__(self, data: bytes) -> None:
        self.data, self.offset = data, 0
        magic, checksum, version, size, _, frame_size = self.read("8sIIQII")
        assert (magic, checksum, version, size) == (b"\x89SHEARS\n", zlib.crc32(data[12:]), 2, len(data))
        self.frame = torch.zeros(frame_size)
        self.inputs, self.outputs, self.states = (self.read_list(self.read_port) for _ in range(3))
        self.constants = torch.tensor(self.read_list(lambda: self.read("f")[0]))
        self.matrices = self.read_list(self.read_matrix)
        self.instructions = self.read_list(self.read_instruction)
        assert self.offset == size

    def read(self, layout: str) -> tuple:
        values = struct.unpack_from("<" + layout, self.data, self.offset)
        self.offset += struct.calcsize("<" + layout)
        return values

    def read_list(self, read_item: Callable[[], Any]) -> list:
        return [read_item() for _ in range(self.read("I")[0])]

    def read_name(self) -> bytes:
        return bytes(self.read_list(lambda: self.read("B")[0]))

    def read_port(self) -> torch.Tensor:
        self.read_name()
        _, rank, _, offset = self.read("BBBI")
        shape = torch.Size(self.read(f"{rank}I"))
        return self.frame[offset : offset + shape.numel()].view(shape)

    def read_matrix(self) -> torch.Tensor:
        self.read_name()
        encoding, rows, columns = self.read("BII")
        scales = self.read(f"{rows}f") if encoding & 2 else [1] * rows
        is_stored = np.ones(rows * columns, bool)
        if encoding & 1:
            bitmap = np.array(self.read(f"{(len(is_stored) + 7) // 8}B"), np.uint8)
            is_stored = np.unpackbits(bitmap, count=len(is_stored), bitorder="little").astype(bool)
        weights = np.zeros(rows * columns, np.float32)
        weights[is_stored] = self.read(f"{is_stored.sum()}{'b' if encoding & 2 else 'f'}")
        return torch.tensor(weights).view(rows, columns) * torch.tensor(scales)[:, None]

    def read_operand(self) -> tuple[torch.Tensor, tuple[float, ...]]:
        space, element_type, rank, offset = self.read("BBBI")
        elements = [self.frame, self.constants][space].view({0: torch.float32, 7: torch.uint8}[element_type])
        quantization: tuple[float, ...] = ()
        if element_type == 7:
            scale, zero_point, quant_max, divides = self.read("fBBB")
            quantization = scale, zero_point, 0, quant_max, divides
        dimensions = self.read(f"{2 * rank}I")
        view = elements.as_strided(dimensions[::2], dimensions[1::2], offset // elements.element_size())
        return view, quantization

    def read_instruction(self) -> Instruction:
        opcode, operands, integers, reals = self.read("4B")
        views, quantizations = zip(*(self.read_operand() for _ in range(operands)), strict=True)
        arguments = self.read(f"{integers}I"), self.read(f"{reals}f")
        return Instruction(OPCODES[opcode], list(views), list(quantizations), *arguments)

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        for port, value in zip(self.inputs, inputs, strict=True):
            port.copy_(value)
        for instruction in self.instructions:
            pairs = list(zip(instruction.operands, instruction.quantizations, strict=True))
            values = [
                dequantize(x.float(), *quantization) if quantization else x for x, quantization in pairs
            ]
            output, quantization = pairs[0]
            result = execute_instruction(replace(instruction, operands=values), self.matrices)
            result = quantize(result, *quantization) if quantization else result
            output.copy_(result.reshape(output.shape).clone())
        return [port.clone() for port in self.outputs]


def apply_unary(number: int, x: torch.Tensor, alpha: float, beta: float) -> torch.Tensor:
    name = UNARY[number]
    if name == "identity":
        return x
    if name == "gelu_tanh":
        return F.gelu(x, approximate="tanh")
    settings = {"leaky_relu": [alpha], "elu": [alpha], "softplus": [alpha, beta], "hardtanh": [alpha, beta]}
    return (getattr(F, name, None) or getattr(torch, name))(x, *settings.get(name, []))


def quantize(
    x: torch.Tensor, scale: float, zero_point: float, quant_min: float, quant_max: float, divides: float = 0
) -> torch.Tensor:
    steps = x / torch.tensor(scale) if divides else x * (1 / scale)
    return (steps.round() + zero_point).clamp(quant_min, quant_max)


def dequantize(levels: torch.Tensor, scale: float, zero_point: float, *_: float) -> torch.Tensor:
    return (levels - zero_point) * scale


def fake_quantize(x: torch.Tensor, *quantization: float) -> torch.Tensor:
    return dequantize(quantize(x, *quantization), *quantization)


def expand_to_rank(x: torch.Tensor, rank: int) -> torch.Tensor:
    return x[(None,) * (rank - x.dim())]


def extract_patches(
    x: torch.Tensor, output: torch.Tensor, window: tuple[int, ...], padding_value: float
) -> torch.Tensor:
    """Returns the elements of each window, as [..., h, kernel_h, w, kernel_w]."""
    x, sizes = expand_to_rank(x, 3), expand_to_rank(output, 3).shape[-2:]
    axis_indices = []
    for outputs, inputs, (count, stride, dilation, padding) in zip(
        sizes, x.shape[-2:], (window[:4], window[4:]), strict=True
    ):
        indices = torch.arange(outputs)[:, None] * stride + torch.arange(count) * dilation - padding
        axis_indices.append(indices.where((indices >= 0) & (indices < inputs), -1))
    return F.pad(x, (0, 1, 0, 1), value=padding_value)[..., axis_indices[0], :][..., axis_indices[1]]


def compute_layer(instruction: Instruction, matrices: list[torch.Tensor]) -> torch.Tensor:
    output, x, *terms = instruction.operands
    activation, matrix, *window = instruction.integers
    if instruction.reals[2:3] == (0,):
        x = expand_to_rank(x, 3) if window else x
        scales = (x.abs().amax((-3, -2, -1) if window else -1, keepdim=True) / 127).clamp(2.0**-126)
        x = (x * (1 / scales)).round() * scales
    elif instruction.reals[2:]:
        x = fake_quantize(x, *instruction.reals[2:])
    if instruction.name == "linear":
        product = x @ matrices[matrix].T
    else:
        groups = window.pop()
        patches = extract_patches(x, output, tuple(window), 0).unflatten(-5, (groups, -1))
        weights = matrices[matrix].view(groups, -1, patches.shape[-5], window[0], window[4])
        product = torch.einsum("...gchywx,grcyx->...grhw", patches, weights).flatten(-4, -3)
    return apply_unary(activation, sum(terms, product), *instruction.reals[:2])


def compute_pool(instruction: Instruction) -> torch.Tensor:
    output, x = instruction.operands
    kind, *window, padding_bottom, padding_right = instruction.integers
    if kind == 0:
        return extract_patches(x, output, tuple(window), -torch.inf).amax((-3, -1))
    total = extract_patches(x, output, tuple(window), 0).sum((-3, -1))
    count_mask = torch.ones_like(expand_to_rank(x, 3))
    if kind == 2:
        count_mask = F.pad(count_mask, (window[7], padding_right, window[3], padding_bottom), value=1)
        window[3] = window[7] = 0
    return total / (
        instruction.reals[0] or extract_patches(count_mask, output, tuple(window), 0).sum((-3, -1))
    )


def execute_instruction(instruction: Instruction, matrices: list[torch.Tensor]) -> torch.Tensor:
    output, *operands = instruction.operands
    kind = instruction.integers[0] if instruction.integers else 0
    match instruction.name, operands:
        case "copy", [x]:
            return x
        case "unary", [x]:
            return apply_unary(kind, x, *instruction.reals)
        case "binary", [a, b]:
            return (getattr(torch, "logical_" + BINARY[kind], None) or getattr(torch, BINARY[kind]))(a, b)
        case "select", [c, a, b]:
            return torch.where(c != 0, a, b)
        case (("linear" | "convolution"), _):
            return compute_layer(instruction, matrices)
        case "reduce", [x]:
            return [x.sum, x.prod, x.amax, x.amin, x.argmax, x.argmin][kind](-1)
        case (("softmax" | "log_softmax"), [x]):
            return getattr(x, instruction.name)(-1)
        case "standardize", [x, *affine]:
            scale = affine[0] if affine else 1
            shift = affine[1] if affine[1:] else 0
            return F.layer_norm(x, x.shape[-1:], eps=instruction.reals[0]) * scale + shift
        case "dot", [a, b]:
            return (a * b).sum(-1)
        case "gather", [index, table]:
            return expand_to_rank(table, 2).gather(-2, expand_to_rank(index, 2).long())
        case "random", []:
            return [torch.rand, torch.randn][kind](output.shape)
        case "matmul", [a, b]:
            return expand_to_rank(a, 3) @ expand_to_rank(b, 3) * instruction.reals[0]
        case "attention", [query, key, value, *mask]:
            weights = sum(mask, expand_to_rank(query, 3) @ key * instruction.reals[0]).softmax(-1)
            return (weights.nan_to_num() if kind else weights) @ value
        case "pool", _:
            return compute_pool(instruction)
        case "lstm", [gates, cell]:
            i, f, g, o = gates.chunk(4, -1)
            c = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            return torch.cat([o.sigmoid() * c.tanh(), c], -1)
        case "gru", [a, b, h]:
            (a1, a2, a3), (b1, b2, b3) = a.chunk(3, -1), b.chunk(3, -1)
            r, z = (a1 + b1).sigmoid(), (a2 + b2).sigmoid()
            return (1 - z) * (a3 + r * b3).tanh() + z * h
        case "scan", [x]:
            return [x.cumsum, x.cumprod][kind](-1)
        case "sort", [x]:
            return x.argsort(dim=-1, descending=kind == 1, stable=True)[..., : output.shape[-1]]
        case "scatter", [index, x]:
            return [output.scatter, output.scatter_add][kind](-1, index.long(), x)
        case "quantize", [x]:
            return quantize(x, *instruction.reals)
        case "dequantize", [x]:
            return dequantize(x, *instruction.reals)
        case "requantize", [x]:
            return fake_quantize(x, *instruction.reals)
    raise ValueError(f"docs/formats.md does not specify these operands for {instruction.name}")
