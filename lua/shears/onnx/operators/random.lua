-- Random operators. They use the shears generator: `sh.manual_seed` applies, and the `seed` attribute is
-- ignored.
local common = require "shears.onnx.operators.common"
local ops = require("shears.core").ops
local tensors = require "shears.onnx.tensors"

---@type table<string, shears.onnx.Definition>
local M = {}

local DTYPE, SEED = { "dtype", "integer?" }, { "seed", "number?" }

---@param a table
local function set_dtype(a)
  a.result_type = a.dtype and common.get_compute_dtype(tensors.get_dtype(a.dtype))
end

for name, spec in pairs {
  RandomNormal = { ops.normal, { "mean", "number", 0 }, { "scale", "nonnegative", 1 } },
  RandomUniform = { ops.uniform, { "low", "number", 0 }, { "high", "number", 1 } },
} do
  local sample, first, second = table.unpack(spec)
  local function run(a, like)
    return sample(ops.full(like and like.shape or a.shape, 0.0), a[first[1]], a[second[1]])
  end
  for suffix, count in pairs { [""] = 0, Like = 1 } do
    local attributes = { DTYPE, SEED, first, second, count == 0 and { "shape", "integers" } or nil }
    M[name .. suffix] =
      { inputs = { count, count }, random = true, attributes = attributes, prepare = set_dtype, run = run }
  end
end

M.Bernoulli = {
  inputs = { 1, 1 },
  random = true,
  attributes = { DTYPE, SEED },
  prepare = set_dtype,
  run = function(a, probabilities)
    return ops.bernoulli(probabilities):to(a.result_type or "float32")
  end,
}

M.Multinomial = {
  inputs = { 1, 1 },
  random = true,
  attributes = { DTYPE, SEED, { "sample_size", "size", 1 } },
  prepare = set_dtype,
  run = function(a, logits)
    return ops.multinomial(ops.softmax(logits, -1), a.sample_size, true):to(a.result_type or "int32")
  end,
}

return M
