"""Runs many ONNX files through one shears process, and the same files through ONNX Runtime."""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file, save_file

SCRIPT = """\
local sh = require "shears"
local function run_job(stem, path, count, body)
  local inputs, stored = {}, sh.load(stem .. ".in")
  for i = 1, count do inputs[i] = stored[tostring(i)] end
  local ok, message = pcall(function()
    local results = {}
    for i, result in ipairs { body(path, stem .. ".out.onnx", inputs) } do
      results[tostring(i)] = result.dtype == "bfloat16" and result:float() or result:detach()
    end
    sh.save(results, stem .. ".safetensors")
  end)
  if not ok then assert(io.open(stem .. ".error", "w")):write(message):close() end
end
"""

RUN_MODEL = "return sh.load(path)(table.unpack(inputs))"


@dataclass
class Job:
    """`code` is Lua that reads `path`, `exported` (an output path) and `inputs`, and returns tensors."""

    model: onnx.ModelProto | Path | None
    inputs: list[np.ndarray]
    code: str = RUN_MODEL
    results: list[np.ndarray] = field(default_factory=list)
    error: str = ""
    exported: Path = Path()


def to_storable(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array.copy(order="C")


def run_jobs(directory: Path, jobs: list[Job]) -> None:
    lines = [SCRIPT]
    for index, job in enumerate(jobs):
        stem = directory / str(index)
        path = job.model if isinstance(job.model, Path) else f"{stem}.onnx"
        if isinstance(job.model, onnx.ModelProto):
            Path(path).write_bytes(job.model.SerializeToString())
        save_file({str(i): to_storable(array) for i, array in enumerate(job.inputs, 1)}, f"{stem}.in")
        body = f"function(path, exported, inputs) {job.code} end"
        lines.append(f"run_job([[{stem}]], [[{path}]], {len(job.inputs)}, {body})")
    (directory / "jobs.lua").write_text("\n".join(lines))
    command = [os.environ["SHEARS"], "run", str(directory / "jobs.lua")]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 0, f"shears exited with {process.returncode}: {process.stderr}"
    for index, job in enumerate(jobs):
        job.exported = directory / f"{index}.out.onnx"
        if (directory / f"{index}.error").exists():
            job.error = (directory / f"{index}.error").read_text()
        else:
            tensors = load_file(directory / f"{index}.safetensors")
            job.results = [tensors[str(i + 1)] for i in range(len(tensors))]


def run_job(directory: Path, job: Job) -> Job:
    run_jobs(directory, [job])
    assert not job.error, job.error
    return job


def create_session(model: onnx.ModelProto | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_peer(model: onnx.ModelProto | Path, inputs: list[np.ndarray]) -> list[np.ndarray]:
    peer = create_session(model)
    return peer.run(None, {port.name: array for port, array in zip(peer.get_inputs(), inputs, strict=True)})


def assert_agree(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float = 1e-4) -> None:
    """Checks shapes and values. `tolerance` is relative to the largest expected magnitude."""
    assert [a.shape for a in actual] == [e.shape for e in expected]
    for actual_array, expected_array in zip(actual, expected, strict=True):
        expected_array = expected_array.astype(np.float64)
        scale = np.abs(expected_array[np.isfinite(expected_array)]).max(initial=0)
        np.testing.assert_allclose(
            actual_array.astype(np.float64), expected_array, rtol=0, atol=tolerance * scale
        )
