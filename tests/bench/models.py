"""The benchmark's models. Each is a directory in the cache, with model.onnx, samples and derived files."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from measure import BENCH_DIRECTORY, CommandError, Context, UnavailableError
from onnx_graph import Arrays, create_session, load_samples

sys.path.insert(0, str(BENCH_DIRECTORY.parent / "parity"))
from pretrained import download_model

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SAMPLE_COUNTS = {"calibration": 8, "evaluation": 4}
TOKEN_COUNT = 128


def ensure_file(path: Path, write: Callable[[Path], object]) -> Path:
    """Calls `write` unless `path` exists. An interrupted call leaves nothing behind."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            write(Path(directory, path.name))
            for file in sorted(Path(directory).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))
    return path


def create_input(name: str, shape: list[int], dtype: np.dtype, generator: np.random.Generator) -> np.ndarray:
    if name == "input_ids":
        return generator.integers(1000, 30000, shape, dtype)
    if dtype.kind != "f" or "mask" in name:
        return np.full(shape, 16000 if name == "sr" else 1, dtype)
    return generator.normal(0, 0.5, shape).astype(dtype)


def list_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in graph.initializer}
    return [port for port in graph.input if port.name not in constants]


def find_random_values(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for node in graph.node:
        if node.op_type.startswith(("Random", "Multinomial", "Bernoulli")) or not names.isdisjoint(
            node.input
        ):
            names.update(node.output)
    return names


def write_samples(model: Path, shapes: dict[str, list[int]], batch: int, directory: Path) -> None:
    """Writes random inputs and ONNX Runtime's outputs. A dynamic size not in `shapes` is `batch`."""
    graph, generator = onnx.load(model).graph, np.random.default_rng(0)

    def save(name: str, arrays: Arrays) -> None:
        np.savez(directory / name, allow_pickle=False, **arrays)

    for role, count in SAMPLE_COUNTS.items():
        arrays = {}
        for port in list_inputs(graph):
            tensor_type = port.type.tensor_type
            shape = shapes.get(port.name, [max(size.dim_value, 0) or batch for size in tensor_type.shape.dim])
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
            arrays[port.name] = create_input(port.name, [count, *shape], dtype, generator)
        save(role, arrays)
    samples, names = load_samples(directory / "evaluation.npz"), [port.name for port in graph.output]
    try:
        session = create_session(model)
        runs = [session.run(names, sample) for sample in samples]
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise CommandError.from_process(1, f"no reference outputs: {error}".replace("\n", " ")) from error
    outputs = dict(zip(names, map(np.stack, zip(*runs, strict=True)), strict=True))
    deterministic = set(names) - find_random_values(graph)
    compared = {name for name in deterministic if outputs[name].dtype.kind == "f"} or deterministic
    save("example", samples[0])
    save("outputs", {name: values[0] for name, values in outputs.items()})
    save(
        "expected",
        {name: x.astype(float) * (1 if name in compared else np.nan) for name, x in outputs.items()},
    )
    (directory / "example.bin").write_bytes(b"".join(values.tobytes() for values in samples[0].values()))


@dataclass(frozen=True)
class Mask:
    """Random zeros, in blocks of outputs by inputs. A convolution's inputs are channels at one tap."""

    percent: int = 0
    block: tuple[int, int] = (1, 1)

    @property
    def name(self) -> str:
        return f"{self.percent or 'dense'}" + ("-{}x{}".format(*self.block) if self.block != (1, 1) else "")

    @property
    def title(self) -> str:
        pattern = "unstructured" if self.block == (1, 1) else "{}x{} blocks".format(*self.block)
        return f"{self.percent}% {pattern}" if self.percent else "dense"


@dataclass(frozen=True)
class Model:
    """`network` is a function of networks.py, "minilm", "demo", or the path of an ONNX file."""

    network: str | Path
    mask: Mask = Mask()
    batch: int = 1

    def get_directory(self, context: Context) -> Path:
        if isinstance(self.network, Path):
            digest = hashlib.sha256(self.network.read_bytes()).hexdigest()[:8]
            return context.cache / "files" / f"{self.network.stem}-{digest}" / self.mask.name
        suffix = f"-batch{self.batch}" if self.batch > 1 else ""
        return context.cache / (self.network + suffix) / self.mask.name

    def get_shapes(self) -> dict[str, list[int]]:
        """For a file, the entry of its name in the inputs.json beside it, if there is one."""
        if self.network == "minilm":
            return dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), [1, TOKEN_COUNT])
        if isinstance(self.network, Path) and (path := self.network.with_name("inputs.json")).exists():
            return json.loads(path.read_text()).get(self.network.stem, {}).get("shapes", {})
        return {}

    def write_onnx(self, context: Context, path: Path) -> None:
        if isinstance(self.network, Path):
            if self.mask.percent:
                run_recipe(context, "prune", Model(self.network).prepare(context), path)
            else:
                onnx.save(onnx.load(self.network), path)  # with any external data
        elif self.network == "demo":
            if not FASHION_MNIST.exists():
                raise UnavailableError("the package dataset-fashion-mnist is not installed")
            context.run_shears(
                "run", BENCH_DIRECTORY / "demo.lua", path, "--output", path.with_name("demo.plan")
            )
        else:
            import networks  # PyTorch takes seconds to import

            sparsity, block = self.mask.percent / 100, self.mask.block
            if self.network != "minilm":
                networks.export(getattr(networks, self.network), path, sparsity, block, self.batch > 1)
                return
            try:
                source = download_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
            except OSError as error:
                raise UnavailableError(f"cannot download MiniLM: {error}") from error
            networks.mask_products(source, path, sparsity, block)

    def prepare(self, context: Context) -> Path:
        """Returns the path of model.onnx, which has its samples beside it."""
        path = ensure_file(self.get_directory(context) / "model.onnx", lambda x: self.write_onnx(context, x))
        ensure_file(
            path.with_name("example.npz"),
            lambda x: write_samples(path, self.get_shapes(), self.batch, x.parent),
        )
        return path


def run_recipe(context: Context, action: str, model: Path, output: Path) -> None:
    samples = model.with_name("calibration.npz")
    context.run_shears(
        "run", BENCH_DIRECTORY / "prepare.lua", action, model, output, samples, *np.load(samples)
    )


def compile_plan(context: Context, model: Path, form: str) -> Path:
    """`form` is "float32", "dynamic-int8" or "static-int8". The plan is always compiled again."""
    plan, source = model.with_name(form + ".plan"), model
    options = ["--precision", "int8"] if form == "dynamic-int8" else []
    if form == "static-int8":
        source = ensure_file(
            plan.with_suffix(".shears"), lambda x: run_recipe(context, "calibrate", model, x)
        )
    context.run_shears("compile", source, "-o", plan, "--example", model.with_name("example.npz"), *options)
    return plan


def find_files(extra_files: list[Path]) -> dict[str, Path]:
    """Returns the ONNX files of $SHEARS_MODELS and `extra_files`, by the name of their rows."""
    directory = Path(os.environ.get("SHEARS_MODELS", ""))
    paths = sorted(directory.rglob("*.onnx")) if os.environ.get("SHEARS_MODELS") else []
    files = {f"models/{path.relative_to(directory).with_suffix('')}": path for path in paths}
    return files | {f"files/{path.resolve().parent.name}/{path.stem}": path for path in extra_files}
