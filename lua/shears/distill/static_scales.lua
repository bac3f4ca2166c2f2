-- Post-training quantization of a model's convolutions, with activation scales that are calibrated on a log. A plan
-- can keep such activations as bytes. Other layers are left to dynamic scales, since one scale for all rows costs
-- them much accuracy and saves little time.
local autograd = require "shears.tensor.autograd"
local deepcopy = require("shears.serialize").deepcopy
local evaluation = require "shears.module.evaluation"
local nn = require "shears.nn"
local ops = require("shears.core").ops
local paths = require "shears.module.paths"
local quant = require "shears.quant"

local static_scales = {}

local CONVOLUTION_CLASSES =
  { nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d }
local WEIGHT_LEVELS = { quant_min = -127, quant_max = 127 } -- those of the precision "int8", which training simulates
local CALIBRATION_ROWS, CALIBRATION_STEPS = 128, 1024 -- without state, and with it

---@param model shears.Module
---@return table<string, string> paths of the convolutional layers, by the name of the weight
function static_scales.find_convolutions(model)
  local is_convolution, path_by_name = {}, {}
  for _, class in ipairs(CONVOLUTION_CLASSES) do
    is_convolution[class] = true
  end
  for path, module in model:named_modules() do
    path_by_name[paths.join(path, "weight")] = is_convolution[module.class] and path or nil
  end
  return path_by_name
end

---@param model shears.Module
---@param is_static table<string, boolean>
---@param observer string
---@return shears.quant.QConfig
local function create_qconfig(model, is_static, observer)
  local activation = { observer = observer, reduce_range = false }
  ---@type table<any, table|false>
  local overrides = { [ops.add] = { activation = activation }, [ops.cat] = { activation = activation } }
  for _, class in ipairs(CONVOLUTION_CLASSES) do
    overrides[class] = { activation = activation, weight = WEIGHT_LEVELS }
  end
  for name, path in pairs(static_scales.find_convolutions(model)) do
    if not is_static[name] then
      overrides[path] = false
    end
  end
  return quant.qconfig("x86", { activation = false, weight = false, overrides = overrides })
end

---Returns a quantized copy of `model`. Each range is the one with the least squared error on the training data.
---@param teacher shears.distill.Teacher
---@param model shears.Module
---@param is_static table<string, boolean> by the name of a convolution's weight
---@param is_for_timing boolean? calibrates on one row, which suffices to time the plan
---@return shears.Module
function static_scales.quantize(teacher, model, is_static, is_for_timing)
  local copy, signature = deepcopy(model):eval(), teacher.signature
  local qconfig = create_qconfig(copy, is_static, is_for_timing and "min_max" or "histogram")
  quant.prepare(copy, qconfig, { example = signature:get_native_example() })
  local _ <close> = autograd.no_grad()
  local _ <close> = evaluation.pause()
  local row_count = signature.is_recurrent and CALIBRATION_STEPS or CALIBRATION_ROWS
  for _, log in
    ipairs(
      teacher:sample_logs(teacher.training, is_for_timing and 1 or row_count, is_for_timing and 1 or nil)
    )
  do
    teacher:visit_batches(log, function(batch, state)
      signature:run_rows(copy, batch, state)
    end)
  end
  return quant.convert(copy)
end

return static_scales
