"""Lua models exported as ONNX, and run in ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_harness import Job, assert_agree, create_session, run_job, run_peer
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]

# Exports each call in tests/lua/cases/ with its first tensor as the input, and saves the operator's outputs.
EXPORT_ALL_OPERATORS = """
local sh, core = require "shears", require "shears.core"
for name, list in pairs(dofile "tests/lua/operator_cases.lua") do
  for index, case in ipairs(list) do
    local stem, first = ("%s/%s-%d"):format(arg[1], name, index), case[1]
    local input = sh.is_tensor(first) and first or type(first) == "table" and first[1]
    local function model(x)
      return core.ops[name](input == first and x or { x, table.unpack(first, 2) }, table.unpack(case, 2, 16))
    end
    if sh.is_tensor(input) and input:numel() > 0 then
      local ok, message = pcall(sh.save, model, stem .. ".onnx", { example = input, batch_dims = false })
      assert(ok or message:find "cannot export the model", message)
      local tensors = { input = input }
      for i, result in ipairs { model(input) } do tensors[tostring(i)] = result end
      sh.save(tensors, stem .. ".safetensors")
    end
  end
end
"""
RANDOM = {"uniform", "normal", "bernoulli", "multinomial", "dropout"}


def test_operator_export_matches_or_is_rejected(tmp_path):
    (tmp_path / "all.lua").write_text(EXPORT_ALL_OPERATORS)
    subprocess.run([os.environ["SHEARS"], "run", tmp_path / "all.lua", tmp_path], cwd=ROOT, check=True)
    failures, exported = [], set()
    for path in sorted(tmp_path.glob("*.onnx")):
        name, tensors = path.stem.split("-")[0], load_file(path.with_suffix(".safetensors"))
        expected = [tensors[str(index)] for index in range(1, len(tensors))]
        try:
            onnx.checker.check_model(path, full_check=True)
            actual = run_peer(path, [tensors["input"]])
            assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
            if name not in RANDOM:
                assert_agree(actual, expected, 1e-5)
        except Exception as error:
            failures.append(f"{path.stem}: {' '.join(str(error).split())[:300]}")
        exported.add(name)
    assert not failures, "\n".join(failures)
    assert exported >= {
        "linear",
        "conv2d",
        "max_pool2d",
        "lstm",
        "gru",
        "layer_norm",
        "embedding",
        "gelu",
        "slice",
    }


MODELS = {
    "pruned and parametrized": (
        [(3, 6)],
        """
        local model = nn.Sequential { nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(),
          nn.Linear(8, 2) }
        model(sh.randn(9, 6))
        sh.weight_norm(model[1], "weight")
        sh.prune.l1_unstructured(model[1], "weight", 0.5)
        """,
    ),
    "convolutions": (
        [(3, 2, 9, 9)],
        """
        local model = nn.Sequential { nn.Conv2d(2, 4, 3, { padding = 1, padding_mode = "reflect" }),
          nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 2, 3, 2),
          nn.Upsample { scale_factor = 2, mode = "bilinear" }, nn.AdaptiveAvgPool2d(4), nn.Flatten(),
          nn.Linear(32, 2) }
        """,
    ),
    "attention": ([(3, 5, 8)], "local model = nn.TransformerEncoderLayer(8, 2, 16, { batch_first = true })"),
    "recurrent": (
        [(3, 5, 4)],
        "local model = nn.LSTM(4, 6, { num_layers = 2, bidirectional = true, batch_first = true })",
    ),
    "batch-dependent sizes": (
        [(3, 4), (3, 4)],
        """
        local function model(x, y)
          local rows = x.shape[1]
          local both = sh.cat({ x, sh.ones(rows, 4), y }):narrow(1, rows + 1, 2 * rows)
          return both / rows, x[rows] * (1 / rows), sh.arange(rows), x:matmul(y:t()), x, x
        end
        """,
    ),
    "writes through views": (
        [(3, 4)],
        """
        local function model(x)
          local out = sh.zeros(x.shape[1], 2, 4)
          local flat = out:flatten(2)
          out[{ {}, 1 }] = x
          out:transpose(2, 3):narrow(2, -2, 2):add_(1)
          flat:mul_(2)
          return flat, out:relu_()
        end
        """,
    ),
}

EXPORT = """
local nn, example = sh.nn, {}
%s
for index, input in ipairs(inputs) do example[index] = input:narrow(1, 1, 1) * 0.5 end
sh.save(model, exported, { example = example })
local results = { (type(model) == "function" and model or model:eval())(table.unpack(inputs)) }
if type(results[2]) == "table" then return results[1], table.unpack(results[2]) end
return table.unpack(results)
"""


def create_random_inputs(shapes):
    return [
        np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
        for seed, shape in enumerate(shapes)
    ]


@pytest.mark.parametrize("name", MODELS)
def test_export_at_batch_1_runs_at_batch_3(name, tmp_path):
    shapes, code = MODELS[name]
    job = run_job(tmp_path, Job(None, create_random_inputs(shapes), EXPORT % code))
    onnx.checker.check_model(job.exported, full_check=True)
    assert create_session(job.exported).get_inputs()[0].shape == ["batch", *shapes[0][1:]]
    assert_agree(run_peer(job.exported, job.inputs), job.results)
    (tmp_path / "reimport").mkdir()
    assert_agree(run_job(tmp_path / "reimport", Job(job.exported, job.inputs)).results, job.results)


QUANTIZED = """
local Net = nn.Module:extend "Net"
function Net:init()
  self.conv, self.norm = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4)
  self.rnn, self.fc = nn.GRU(4, 5), nn.Linear(5, 3)
end
function Net:forward(x)
  return self.fc((self.rnn(self.norm(self.conv(x)):relu():permute(3, 1, 2)))):transpose(1, 2)
end
local model = Net()
sh.prune.l1_unstructured(model.fc, "weight", 0.4)
sh.quant.prepare_qat(model, sh.quant.qconfig "%s", { example = inputs[1] })
model(inputs[1] * 0.7)
sh.quant.convert(model)
"""


@pytest.mark.parametrize(
    ("backend", "dtype", "zero_point"), [("qnnpack", np.uint8, 128), ("x86", np.int8, 0)]
)
def test_int8_is_written_as_qdq(backend, dtype, zero_point, tmp_path):
    job = run_job(tmp_path, Job(None, create_random_inputs([(8, 2, 7)]), EXPORT % (QUANTIZED % backend)))
    onnx.checker.check_model(job.exported, full_check=True)
    # A value on the boundary between two levels may round either way.
    assert np.isclose(run_peer(job.exported, job.inputs)[0], job.results[0], atol=1e-5).mean() > 0.97

    (tmp_path / "reimport").mkdir()
    reimport_job = run_job(
        tmp_path / "reimport", Job(job.exported, job.inputs, "sh.save(sh.load(path), exported) " + Job.code)
    )
    assert np.isclose(reimport_job.results[0], job.results[0], atol=1e-5).mean() > 0.97
    for path in [job.exported, reimport_job.exported]:
        stored = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}
        assert stored["conv.weight"].dtype == stored["fc.weight"].dtype == dtype
        assert (stored["fc.weight"] == zero_point).sum() >= 6
