-- `sh.quant`: int8 quantization-aware training and post-training quantization.
local QConfig = require "shears.quant.qconfig"
local maps = require "shears.base.maps"

local quant = maps.union {
  { FakeQuantize = require "shears.quant.fake_quantize", convert = require "shears.quant.convert" },
  require "shears.quant.observers",
  require "shears.quant.prepare",
  (require "shears.quant.switches"),
}

---Creates the settings of a backend ("x86" by default), with overrides for the model or parts of it.
---@overload fun(backend: "qnnpack"|"x86"|"fbgemm"|nil, options: shears.quant.QConfigOptions?): shears.quant.QConfig
---@return shears.quant.QConfig
function quant.qconfig(...)
  return QConfig(...)
end

return quant
