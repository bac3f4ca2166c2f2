-- `sh.quant.convert`: replaces fake quantizers with int8. All changes are computed before any is applied.
local FakeQuantize = require "shears.quant.fake_quantize"
local WeightFakeQuantize = require "shears.quant.weight_quantizer"
local WeightRounding = require("shears.onnx.quantized_weights").WeightRounding
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local chain = require "shears.module.chain"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local is_instance = require("shears.base.class").is_instance
local members = require "shears.module.members"
local mode_guards = require "shears.module.mode_guards"
local nn = require "shears.nn"
local quantized_modules = require "shears.quant.quantized_modules"
local slots = require "shears.module.slots"

---@class shears.quant.WeightChange
---@field entry shears.NamedSlot
---@field link shears.quant.Dequantize
---@field levels shears.Tensor
---@field norm shears.Module? the BatchNorm that is folded in
---@field bias shears.Slot? the layer's bias after folding

---@param name string
---@param values shears.Tensor
local function check_finite(name, values)
  if not values:isfinite():all():item() then
    errors.fail("convert: %s contains a NaN or an infinity; the model is unchanged", name)
  end
end

---Returns the layer's bias with the BatchNorm folded in. Its mask is kept if the masked entries are still 0.
---@param entry shears.NamedSlot
---@param quantizer shears.quant.WeightFakeQuantize
---@return shears.Slot
local function fold_bias(entry, quantizer)
  local layer, norm = entry.module, assert(quantizer.fusion).norm
  local bias = ((layer.bias or 0) - norm.running_mean) * quantizer:compute_norm_factors() + (norm.bias or 0)
  check_finite("the BatchNorm after " .. entry.name, bias)
  local slot, old_slot =
    declaration.create_parameter_slot(slots.Parameter(bias)), members.get_slot(layer, "bias")
  local mask = old_slot and old_slot:get_mask()
  if mask and core.ops.apply_mask(bias, mask):equal(bias) then
    slot:set_mask(mask)
  end
  return slot
end

---@param entry shears.NamedSlot
---@return shears.quant.WeightChange
local function plan_weight_change(entry)
  local quantizer, weight = entry.slot:get_quantizer(), entry.slot:read_unquantized()
  ---@cast quantizer shears.quant.WeightFakeQuantize
  local folded = quantizer:fold(weight)
  check_finite(entry.name, folded)
  local link = quantized_modules.Dequantize(quantizer.activation_post_process, quantizer:get_qparams(folded))
  local change = { entry = entry, link = link, levels = link:quantize(folded) }
  if quantizer.fusion then
    change.norm, change.bias = quantizer.fusion.norm, fold_bias(entry, quantizer)
  end
  return change
end

---@param model shears.Module
---@return shears.quant.WeightChange[]
local function plan_weight_changes(model)
  local _ <close> = mode_guards.enter_eval_mode(model)
  local changes, in_model = {}, arrays.to_set(model:modules())
  for _, entry in ipairs(slots.list(model)) do
    local quantizer = entry.slot:get_quantizer()
    if quantizer and not quantizer:is_a(WeightRounding) then
      if not is_instance(quantizer, WeightFakeQuantize) then
        local message = "convert: %s: expected a quantizer from prepare or prepare_qat, got a %s"
        errors.fail(message, entry.name, quantizer.class_name)
      elseif quantizer.fusion and not in_model[quantizer.fusion.norm] then
        local message = "convert: %s is fused with a BatchNorm outside this %s; convert the prepared model"
        errors.fail(message, entry.name, model.class_name)
      end
      changes[#changes + 1] = plan_weight_change(entry)
    end
  end
  return changes
end

---@param model shears.Module
---@return table<shears.Module, shears.Module> replacements
---@return string[] uncalibrated the names of the quantizers without a scale
local function plan_activation_changes(model)
  local replacements, uncalibrated = {}, {}
  for name, module in model:named_modules() do
    local is_activation = is_instance(module, FakeQuantize) and not is_instance(module, WeightFakeQuantize)
    if is_activation and module ~= model then
      replacements[module] = quantized_modules.QuantizeDequantize(module)
      if not replacements[module]:is_calibrated() then
        uncalibrated[#uncalibrated + 1] = name
      end
    end
  end
  return replacements, uncalibrated
end

---@param model shears.Module
---@param replacements table<shears.Module, shears.Module>
local function replace_children(model, replacements)
  for _, parent in ipairs(model:modules()) do
    local names, children = members.list(parent, "children")
    for index, child in ipairs(children) do
      members.set(parent, names[index], replacements[child] or child)
    end
  end
end

---Stores the weights as int8, folds each fused BatchNorm into its layer, and freezes the activation scales.
---@param model shears.Module a prepared model
---@return shears.Module model
return function(model)
  arguments.check("convert: model", model, "module")
  local _ <close> = autograd.no_grad()
  local weights, replacements, uncalibrated = plan_weight_changes(model), plan_activation_changes(model)
  if not (weights[1] or next(replacements)) then
    local message = "convert: the %s has no fake quantizers: it was not prepared, or is converted already"
    errors.fail(message, model.class_name)
  elseif uncalibrated[1] then
    local message = "convert: %s and %d more observed no data and remain float; train or calibrate first"
    errors.warn(message, uncalibrated[1], #uncalibrated - 1)
  end
  for _, change in ipairs(weights) do
    local entry = change.entry
    change.link.training = entry.module.training
    chain.rebuild(entry.slot, { change.levels }, {
      links = { change.link },
      shape = { table.unpack(change.levels.shape) },
      quantizer = false,
      watches_gradient = false,
    })
    if change.norm then
      members.set(entry.module, "bias", change.bias)
      replacements[change.norm] = nn.Identity():train(entry.module.training)
    end
  end
  replace_children(model, replacements)
  return model
end
