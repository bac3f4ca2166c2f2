-- The groups of samples. `NAME.lua` builds and uses the values of `NAME.shears`.
local common = require "samples.release.common"
local sh = require "shears"

local release = {
  DIRECTORY = "tests/lua/samples/release/",
  GROUPS = { "layers", "training", "pruning", "sparsifiers", "graphs", "onnx", "quantization", "values" },
}

function release.build_group(group)
  local values = {}
  for name, sample in pairs(require("samples.release." .. group)) do
    sh.manual_seed(1)
    values[name] = sample.build()
  end
  return values
end

-- Calls `record(label, compute)` for each use of each value, in a fixed order and with a fixed seed.
function release.use_group(group, values, record)
  local samples = require("samples.release." .. group)
  for _, name in ipairs(common.get_sorted_keys(values)) do
    samples[name].use(values[name], function(label, compute)
      sh.manual_seed(2)
      record(name .. ": " .. label, compute)
    end)
  end
end

return release
