"""A checkpoint, read in Python as the manual describes it."""

import json
import zlib
from pathlib import Path

import numpy as np
from harness import run_lua
from safetensors import safe_open


def test_checkpoint_opens_in_safetensors(tmp_path: Path):
    path = tmp_path / "run.shears"
    tensors = run_lua(f"""
        local model = sh.nn.Sequential {{ sh.nn.Linear(5, 3) }}
        sh.prune.l1_unstructured(model[1], "weight", 0.4)
        local extras = {{ sh.ones(3):bool(), sh.zeros(0, 2), "\\0", function() return model end }}
        sh.save({{ model = model, extras = extras }}, "{path}")
        return {{ weight = model[1].weight, bias = model[1].bias }}
    """)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    mask = np.unpackbits(arrays["model.0.weight.mask"], count=15, bitorder="little").reshape(3, 5)
    assert np.array_equal(arrays["model.0.weight.original"] * mask, tensors["weight"].numpy())
    assert np.array_equal(arrays["model.0.bias"], tensors["bias"].numpy())

    graph = json.loads(metadata["shears.graph"])
    assert graph["nodes"][graph["root"]["node"] - 1]["keys"] == ["extras", "model"]
    checksum = metadata["shears.checksum"]
    checksummed_bytes = path.read_bytes().replace(checksum.encode(), b"00000000", 1)
    assert f"{zlib.crc32(checksummed_bytes):08x}" == checksum
