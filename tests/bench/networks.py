"""The networks of the benchmark, with random weights and random masks."""

import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

Network = tuple[nn.Module, tuple[Tensor, ...]]  # with an example


def create_perceptron(activation: Callable[[], nn.Module], *sizes: int) -> Network:
    layers: list[nn.Module] = []
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1]), (torch.randn(1, sizes[0]),)


def mlp() -> Network:
    return create_perceptron(nn.ReLU, 784, 300, 100, 10)


def policy() -> Network:
    return create_perceptron(nn.ELU, 48, 512, 256, 128, 12)


def trivial() -> Network:
    """Its time is the overhead of a call."""
    return create_perceptron(nn.ReLU, 4, 4)


class RecurrentStep(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, *state: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return self.layer(x, state if len(state) > 1 else state[0])[1]


def gru() -> Network:
    return RecurrentStep(nn.GRU(256, 512)), (torch.randn(1, 1, 256), torch.rand(1, 1, 512))


def lstm() -> Network:
    layer = RecurrentStep(nn.LSTM(256, 512))
    return layer, (torch.randn(1, 1, 256), torch.rand(1, 1, 512), torch.rand(1, 1, 512))


class LstmCell(nn.Module):
    """The same step as one matrix product, for the peers that have no LSTM operator or a slower one."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(256 + 512, 4 * 512)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        input_gate, forget_gate, candidate, output_gate = self.gates(torch.cat([x, hidden], 1)).split(512, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


def lstm_cell() -> Network:
    return LstmCell(), (torch.randn(1, 256), torch.rand(1, 512), torch.rand(1, 512))


def create_conv_bn(
    inputs: int, outputs: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel_size, stride, kernel_size // 2, groups=groups, bias=False)
    normalization = nn.BatchNorm2d(outputs, eps=1e-3, momentum=1)
    # With the default 1 and 0, a deep random network amplifies rounding errors far more than a trained one.
    nn.init.uniform_(normalization.weight, 0.3, 0.7)
    nn.init.uniform_(normalization.bias, 0.4, 1)
    return nn.Sequential(convolution, normalization)


def create_classifier(layers: list[nn.Module], width: int) -> Network:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)]
    return nn.Sequential(*layers, *head), (torch.randn(1, 3, 224, 224),)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            create_conv_bn(inputs, outputs, 3, stride), nn.ReLU(), create_conv_bn(outputs, outputs, 3)
        )
        self.shortcut = create_conv_bn(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def resnet18() -> Network:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(*pair) for pair in zip(widths, widths[1:], strict=False)]
    return create_classifier([create_conv_bn(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks], 512)


def mobilenet() -> Network:
    widths = [32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    layers = [create_conv_bn(3, 32, 3, 2), nn.ReLU()]
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        stride = 2 if outputs > inputs > 32 else 1
        layers += [
            create_conv_bn(inputs, inputs, 3, stride, inputs),
            nn.ReLU(),
            create_conv_bn(inputs, outputs, 1),
            nn.ReLU(),
        ]
    return create_classifier(layers, 1024)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        width, self.has_shortcut = inputs * expansion, inputs == outputs
        expand = [create_conv_bn(inputs, width, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [create_conv_bn(width, width, 3, stride, width), nn.ReLU6()]
        self.body = nn.Sequential(*expand, *depthwise, create_conv_bn(width, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.has_shortcut else self.body(x)


def mobilenetv2() -> Network:
    layers, inputs = [create_conv_bn(3, 32, 3, 2), nn.ReLU6(), InvertedResidual(32, 16, 1, 1)], 16
    for outputs, count, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        layers.append(InvertedResidual(inputs, outputs, 6, stride))
        layers += [InvertedResidual(outputs, outputs, 6, 1) for _ in range(count - 1)]
        inputs = outputs
    return create_classifier([*layers, create_conv_bn(320, 1280, 1), nn.ReLU6()], 1280)


def apply_random_mask(weight: Tensor, sparsity: float, block: tuple[int, int]) -> Tensor:
    """Zeroes the fraction `sparsity` of the blocks, and scales the rest to keep the outputs' variance."""
    outputs, inputs, *taps = weight.shape
    scores = torch.rand(-(-outputs // block[0]), -(-inputs // block[1]), *taps)
    mask = scores.flatten().argsort().reshape_as(scores) >= round(sparsity * scores.numel())
    mask = mask.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:outputs, :inputs]
    return weight * mask / (1 - sparsity) ** 0.5


def mask_products(source: Path, path: Path, sparsity: float, block: tuple[int, int]) -> None:
    """Copies an ONNX file with a random mask on the weights of each MatMul."""
    torch.manual_seed(0)
    model = onnx.load(source)
    names = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for tensor in model.graph.initializer:
        if tensor.name in names:
            weight = apply_random_mask(torch.tensor(onnx.numpy_helper.to_array(tensor)).T, sparsity, block)
            tensor.CopyFrom(onnx.numpy_helper.from_array(weight.T.numpy(), tensor.name))
    onnx.save(model, path)


@torch.no_grad()
def export(
    create_network: Callable[[], Network],
    path: Path,
    sparsity: float = 0,
    block: tuple[int, int] = (1, 1),
    has_dynamic_batch: bool = False,
) -> None:
    """Prunes every matrix and convolution except RGB stems and the depthwise ones."""
    torch.manual_seed(0)
    model, example = create_network()
    for weight in model.parameters():
        if weight.dim() == 2 or (weight.dim() == 4 and weight.shape[1] > 3):
            weight.copy_(apply_random_mask(weight, sparsity, block))
    # Sets the BatchNorm statistics, on inputs with the benchmark's deviation.
    model(*(x * 0.5 for x in example))
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}} if has_dynamic_batch else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(), example, path, dynamo=False, opset_version=13, **axes
        )  # for DeepSparse
