"""Removes half of the channels of torchvision architectures, with shears and with Torch-Pruning.

    python tests/bench/channel_removal.py build/shears [ARCHITECTURE...]

It needs the packages of the parity tests, torchvision and torch-pruning. The weights are random, so it
compares parameter counts and no accuracy. Both counts are those of the pruned model's ONNX file. An
architecture passes if the counts are within 10% of each other, and shears' file runs in ONNX Runtime.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
import torch_pruning
from torchvision import models

IMAGE_SIZE, TOLERANCE = 64, 0.1
RECIPE = """
local sh = require "shears"
local model = sh.load "dense.onnx"
sh.Pruner(model, {pattern = "channel", sparsity = 0.5, approximate = true}):step()
sh.shrink(model, {approximate = true})
sh.save(model, "pruned.onnx")
"""
ARCHITECTURES = [
    "resnet18",
    "densenet121",
    "googlenet",
    "squeezenet1_1",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "regnet_y_400mf",
    "lraspp_mobilenet_v3_large",
    "convnext_tiny",
    "vit_tiny",
]
MODEL_OPTIONS: dict[str, dict[str, bool | None]] = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
}


def create_model(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    if name != "vit_tiny":
        return models.get_model(name, **MODEL_OPTIONS.get(name, {})).eval()
    model = models.VisionTransformer(IMAGE_SIZE, 16, num_layers=12, num_heads=6, hidden_dim=192, mlp_dim=768)
    torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # torchvision's zeros make every channel dead
    return model.eval()


def export_model(model: torch.nn.Module, image: torch.Tensor, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"x": {0: "batch"}}
        torch.onnx.export(model, (image,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)


def count_parameters(path: Path) -> int:
    tensors = onnx.load(path).graph.initializer
    return sum(math.prod(tensor.dims) for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT)


def prune_with_peer(model: torch.nn.Module, image: torch.Tensor) -> None:
    """With its option `num_heads`, Torch-Pruning 1.6 leaves the width of torchvision's ViT unchanged."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    is_lraspp = isinstance(model, models.segmentation.LRASPP)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch_pruning.pruner.BasePruner(
            model,
            image,
            importance=torch_pruning.importance.GroupMagnitudeImportance(),
            pruning_ratio=0.5,
            ignored_layers=layers[-2:] if is_lraspp else layers[-1:],
        ).step()
    if isinstance(model, models.VisionTransformer):
        model.hidden_dim = model.conv_proj.out_channels


def prune_with_shears(shears: Path, directory: Path, images: np.ndarray) -> int:
    """Returns the parameter count of the written file, after running it."""
    (directory / "prune.lua").write_text(RECIPE)
    command = [str(shears.resolve()), "run", "prune.lua"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if not (directory / "pruned.onnx").exists():
        raise RuntimeError(result.stderr.strip().splitlines()[-1])
    expected, actual = (
        onnxruntime.InferenceSession(directory / name).run(None, {"x": images})[0]
        for name in ("dense.onnx", "pruned.onnx")
    )
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        raise RuntimeError(f"expected a finite output of shape {expected.shape}, got {actual.shape}")
    return count_parameters(directory / "pruned.onnx")


def compare_architecture(shears: Path, name: str, directory: Path) -> bool:
    images = np.random.default_rng(0).standard_normal((2, 3, IMAGE_SIZE, IMAGE_SIZE), np.float32)
    model, image = create_model(name), torch.from_numpy(images[:1])
    export_model(model, image, directory / "dense.onnx")
    prune_with_peer(model, image)
    export_model(model, image, directory / "peer.onnx")
    dense_count, peer_count = (count_parameters(directory / file) for file in ("dense.onnx", "peer.onnx"))
    print(f"{name:28} {dense_count:11,} {peer_count:13,}", end=" ", flush=True)
    try:
        count = prune_with_shears(shears, directory, images)
    except RuntimeError as error:
        print(error, flush=True)
        return False
    print(f"{count:11,} {count / peer_count:6.3f}", flush=True)
    return abs(count / peer_count - 1) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shears", type=Path, help="the command")
    parser.add_argument("architectures", nargs="*", default=ARCHITECTURES, help="names in torchvision")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'architecture':28} {'dense':>11} {'Torch-Pruning':>13} {'shears':>11} {'ratio':>6}")
    pass_count = 0
    for name in arguments.architectures:
        with tempfile.TemporaryDirectory() as directory:
            pass_count += compare_architecture(arguments.shears, name, Path(directory))
    print(f"{pass_count} of {len(arguments.architectures)} pass")
    sys.exit(pass_count < len(arguments.architectures))


if __name__ == "__main__":
    main()
