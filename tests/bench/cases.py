"""The rows that run a plan: each model, the peers that it is compared with, and the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from models import Mask, Model
from peers import DEEPSPARSE, ONNX_RUNTIME, OPENVINO, PEERS, SHEARS, Contender

TITLES = {
    "mlp": "MLP 784-300-100-10",
    "policy": "Policy 48-512-256-128-12",
    "gru": "GRU 256 to 512, one step",
    "lstm": "LSTM 256 to 512, one step",
    "resnet18": "ResNet-18 at 224",
    "mobilenet": "MobileNetV1 at 224",
    "mobilenetv2": "MobileNetV2 at 224",
    "minilm": "MiniLM-L6 on 128 tokens",
}
DENSE, UNSTRUCTURED = Mask(), Mask(90)


class Baseline(Enum):
    FLOAT = auto()  # the fastest peer in float32
    INT8 = auto()  # the fastest peer in int8, on the dense model
    SPARSE = auto()  # DeepSparse in int8 at 90%, with the faster of the two patterns that it has kernels for
    FILE = auto()  # ONNX Runtime and OpenVINO on the dense model: float32, and for an int8 row also int8
    ORT = auto()  # ONNX Runtime in float32, on the same file


@dataclass(frozen=True)
class Case:
    name: str
    work: str
    model: Model
    precision: str
    baseline: Baseline
    targets: tuple[float, float] = (0, 0)  # the speed-ups with AVX-512 and with AVX2
    thread_count: int = 1
    is_cold: bool = False
    curve: tuple[str, float] | None = None
    in_table: bool = True

    @property
    def group(self) -> object:
        """The cases of a group are timed together, and share their peers' processes."""
        return self.model.network, self.model.batch, self.thread_count, self.is_cold

    def list_plans(self, has_convolution: bool) -> list[Contender]:
        int8_forms = ["dynamic-int8", "static-int8"] if has_convolution else ["dynamic-int8"]
        forms = int8_forms if self.precision == "int8" else ["float32"]
        return [Contender(SHEARS, self.model, form + ".plan") for form in forms]

    def list_peers(self, has_convolution: bool) -> list[Contender]:
        if self.baseline == Baseline.ORT:
            return [Contender(ONNX_RUNTIME, self.model, "float32.onnx")]
        if self.baseline == Baseline.SPARSE:
            models = [replace(self.model, mask=mask) for mask in (UNSTRUCTURED, Mask(90, (1, 4)))]
            return [Contender(DEEPSPARSE, model, "static-int8.integer.onnx") for model in models]
        network, is_file = self.model.network, self.baseline == Baseline.FILE
        precisions = (self.precision, "float32") if is_file else self.precision
        contenders = [
            Contender(peer, Model(source, batch=self.model.batch), file_name)
            for peer in ((ONNX_RUNTIME, OPENVINO) if is_file else PEERS)
            for source in ([network, "lstm_cell"] if network == "lstm" else [network])
            for file_name in peer.formats
        ]
        return [
            contender
            for contender in contenders
            if contender.form.endswith(precisions)
            and (network == "minilm" or "fused" not in contender.form)
            and (is_file or not has_convolution or "dynamic" not in contender.form)
        ]


def create_case(
    network: str, mask: Mask, precision: str, baseline: Baseline, targets: tuple[float, float] = (0, 0)
) -> Case:
    name, work = f"{network}/{mask.name}/{precision}", f"{TITLES[network]}, {mask.title}, {precision}"
    return Case(name, work, Model(network, mask), precision, baseline, targets)


def list_target_cases() -> Iterator[Case]:
    for network, mask, precision, baseline, targets in [
        ("policy", DENSE, "float32", Baseline.FLOAT, (1, 1.4)),
        ("policy", DENSE, "int8", Baseline.INT8, (0, 0)),
        ("policy", UNSTRUCTURED, "int8", Baseline.INT8, (2.5, 2)),
        ("policy", Mask(90, (16, 4)), "int8", Baseline.INT8, (4.5, 5)),
        ("lstm", DENSE, "float32", Baseline.FLOAT, (1, 1.4)),
        ("lstm", DENSE, "int8", Baseline.INT8, (0, 0)),
        ("lstm", UNSTRUCTURED, "int8", Baseline.INT8, (4, 2.2)),
        ("lstm", Mask(90, (16, 4)), "int8", Baseline.INT8, (8, 8)),
        ("resnet18", DENSE, "float32", Baseline.FLOAT, (1.1, 1)),
        ("resnet18", DENSE, "int8", Baseline.INT8, (0.85, 0.8)),
        ("resnet18", UNSTRUCTURED, "int8", Baseline.SPARSE, (1.4, 1.3)),
        ("resnet18", Mask(90, (4, 4)), "int8", Baseline.SPARSE, (2.5, 1.8)),
        ("mobilenetv2", DENSE, "float32", Baseline.FLOAT, (1, 1)),
        ("mobilenetv2", DENSE, "int8", Baseline.INT8, (0, 0)),
        ("mobilenetv2", UNSTRUCTURED, "int8", Baseline.INT8, (2, 1.7)),
        ("minilm", DENSE, "float32", Baseline.FLOAT, (1, 1)),
        ("minilm", DENSE, "int8", Baseline.INT8, (1.1, 1.1)),
        ("minilm", UNSTRUCTURED, "int8", Baseline.SPARSE, (1.7, 1.3)),
        ("minilm", Mask(90, (1, 4)), "int8", Baseline.SPARSE, (2, 1.6)),
    ]:
        yield create_case(network, mask, precision, baseline, targets)
    for batch in (16, 64, 256):
        name, work = (
            f"policy-batch{batch}/dense/float32",
            f"{TITLES['policy']}, dense, float32, batch {batch}",
        )
        yield Case(name, work, Model("policy", batch=batch), "float32", Baseline.FLOAT, (1, 1))


def create_ort_case(prefix: str, network: str, mask: Mask, suffix: str = "") -> Case:
    case = create_case(network, mask, "float32", Baseline.ORT)
    return replace(case, name=f"{prefix}/{network}/{mask.name}", work=case.work + suffix)


def list_ort_cases() -> Iterator[Case]:
    """What zeros gain in float32, over a peer that multiplies them."""
    blocks = Mask(90, (16, 1))
    for network, label in (("policy", "policy"), ("lstm", "LSTM")):
        yield replace(create_ort_case("plot", network, DENSE), curve=(label, 0), in_table=False)
        for block, pattern in (((1, 1), "unstructured"), ((16, 1), "16x1 blocks")):
            for percent in (50, 70, 80, 90, 95, 98):
                case = create_ort_case("plot", network, Mask(percent, block))
                yield replace(case, curve=(f"{label}, {pattern}", percent), in_table=percent == 90)
    for network in ("mlp", "gru"):
        yield from (create_ort_case("float", network, mask) for mask in (DENSE, UNSTRUCTURED, blocks))
    yield from (create_ort_case("float", network, UNSTRUCTURED) for network in ("resnet18", "mobilenet"))
    yield Case("demo", "The demo's MLP, 90% by its trained masks", Model("demo"), "float32", Baseline.ORT)
    for network, masks in (("policy", (DENSE, UNSTRUCTURED, blocks)), ("lstm", (DENSE, UNSTRUCTURED))):
        for mask in masks:
            yield replace(create_ort_case("cold", network, mask, ", cold caches"), is_cold=True)
    for network, mask in (
        ("lstm", DENSE),
        ("resnet18", DENSE),
        ("resnet18", UNSTRUCTURED),
        ("mobilenet", UNSTRUCTURED),
        ("minilm", DENSE),
    ):
        yield replace(create_ort_case("threads", network, mask, ", two threads"), thread_count=2)


def list_cases(files: dict[str, Path]) -> Iterator[Case]:
    yield from list_target_cases()
    for name, path in files.items():
        for mask in (DENSE, UNSTRUCTURED):
            for precision in ("float32", "int8"):
                work = f"`{name.split('/', 1)[1]}.onnx`, {mask.title}, {precision}"
                yield Case(
                    f"{name}/{mask.name}/{precision}", work, Model(path, mask), precision, Baseline.FILE
                )
    yield from list_ort_cases()
