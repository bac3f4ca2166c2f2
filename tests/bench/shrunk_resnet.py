"""Times ResNet-18 in ONNX Runtime: dense, with half of its inner channels masked, and with them removed.

    python tests/bench/shrunk_resnet.py build/shears

It needs the packages of the parity tests, and downloads timm/resnet18.a1_in1k.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load_file

sys.path.insert(0, str(Path(__file__).parents[1] / "parity"))
from pretrained import download_model
from resnet import ResNet18

RECIPE = """
local sh = require "shears"
local model = sh.load "dense.onnx"
sh.Pruner(model, {pattern = "channel", sparsity = 0.5, include = "layer*conv1.weight"}):step()
sh.save(model, "masked.onnx")
sh.shrink(model)
sh.save(model, "shrunk.onnx")
"""
NAMES = ["dense", "masked", "shrunk"]


def write_models(shears: Path, directory: Path, image: np.ndarray) -> None:
    model = ResNet18().eval()
    model.load_state_dict(load_file(download_model("timm/resnet18.a1_in1k", "model.safetensors")))
    torch.onnx.export(
        model, (torch.from_numpy(image),), directory / "dense.onnx", dynamo=False, input_names=["x"]
    )
    (directory / "shrink.lua").write_text(RECIPE)
    subprocess.run([shears.resolve(), "run", "shrink.lua"], cwd=directory, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shears", type=Path, help="the command")
    parser.add_argument("--runs", type=int, default=100, help="per model, interleaved")
    arguments = parser.parse_args()
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    with tempfile.TemporaryDirectory() as directory:
        write_models(arguments.shears, Path(directory), image)
        paths = {name: Path(directory, f"{name}.onnx") for name in NAMES}
        sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in paths.items()}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
    outputs = {name: session.run(None, {"x": image})[0] for name, session in sessions.items()}
    seconds: dict[str, list[float]] = {name: [] for name in NAMES}
    for _ in range(arguments.runs):
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, {"x": image})
            seconds[name].append(time.perf_counter() - start)

    print(f"ONNX Runtime {onnxruntime.__version__}, one thread, batch 1, median of {arguments.runs} runs")
    for name in NAMES:
        median = statistics.median(seconds[name])
        speedup = statistics.median(seconds["dense"]) / median
        print(f"{name:7} {sizes[name] / 1e6:5.1f} MB {median * 1e3:7.2f} ms {speedup:5.2f}x")
    difference, largest = np.abs(outputs["shrunk"] - outputs["masked"]).max(), np.abs(outputs["masked"]).max()
    print(f"shrunk against masked: outputs of up to {largest:.3g} differ by at most {difference:.3g}")


if __name__ == "__main__":
    main()
