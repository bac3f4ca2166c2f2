-- The planned quantizers of a model. The model is unchanged until `install`.
local FakeQuantize = require "shears.quant.fake_quantize"
local Module = require "shears.module"
local WeightFakeQuantize = require "shears.quant.weight_quantizer"
local errors = require "shears.base.errors"
local patterns = require "shears.quant.patterns"
local slots = require "shears.module.slots"

---Holds a model's activation quantizers. It has no index, so a Sequential keeps its length.
local ActivationQuantizers = Module:extend "ActivationQuantizers"
ActivationQuantizers.has_no_index = true

---@class shears.quant.Scheme
---@field model shears.Module
---@field qconfig shears.quant.QConfig
---@field is_qat boolean the quantizers round and use moving averages; otherwise they only observe
---@field patterns table<any, shears.quant.Pattern> user-defined patterns, by `patterns.get_key`
---@field override_keys table<any, any> the key in `qconfig.overrides`, by `patterns.get_key`
---@field norms table<shears.Module, shears.Module> the BatchNorm that each layer could be fused with
---@field activations shears.Module
---@field paths table<string, string> of the activation quantizers, by call site
---@field counts table<string, integer> the last numeric suffix used for each name stem
---@field weights table<shears.Slot, shears.quant.WeightFakeQuantize>
local Scheme = { FIELD = "activation_quantizers" }
Scheme.__index = Scheme

---@param model shears.Module
---@param qconfig shears.quant.QConfig
---@param is_qat boolean
---@return shears.quant.Scheme
function Scheme.new(model, qconfig, is_qat)
  local scheme = setmetatable({ model = model, qconfig = qconfig, is_qat = is_qat }, Scheme)
  scheme.patterns, scheme.override_keys, scheme.norms, scheme.weights = {}, {}, {}, {}
  scheme.activations, scheme.paths, scheme.counts = ActivationQuantizers(), {}, {}
  for key, pattern in pairs(qconfig.patterns) do
    scheme.patterns[patterns.get_key(key)] = pattern
  end
  for key in pairs(qconfig.overrides) do
    if type(key) ~= "string" then
      scheme.override_keys[patterns.get_key(key)] = key
    end
  end
  return scheme
end

---@param path string of a module
---@param callee any? an operator's name or a function, for a call within that module
---@return shears.quant.LayerConfig
function Scheme:resolve_settings(path, callee)
  return self.qconfig:resolve_settings(self.model, path, callee and self.override_keys[callee])
end

---@param class any
---@param settings table<string, any>
---@param observer string the default for post-training quantization
---@return any
function Scheme:create_quantizer(class, settings, observer)
  local quantizer = class(not (self.is_qat or settings.observer) and observer or nil, settings)
  quantizer:enable_fake_quant(self.is_qat)
  return quantizer
end

---Plans the activation quantizer of `site`, which the graphs of both modes share, and returns its path.
---@param site string
---@param label string the stem of the quantizer's name
---@param settings table<string, any>
---@return string
function Scheme:plan_activation(site, label, settings)
  if not self.paths[site] then
    local stem = label:gsub("[^%w]+", "_")
    local name, suffix = stem, self.counts[stem] or 1
    while self.activations[name] do
      suffix = suffix + 1
      name = ("%s_%d"):format(stem, suffix)
    end
    self.counts[stem] = suffix
    self.activations[name] = self:create_quantizer(FakeQuantize, settings, "histogram")
    self.paths[site] = ("%s.%s"):format(Scheme.FIELD, name)
  end
  return self.paths[site]
end

---Plans a weight's quantizer. For a tied weight, the first call determines the settings.
---@param module shears.Module
---@param key string
---@param settings shears.quant.Settings?
---@param dim integer? the weight's output dimension, if known from the graph
function Scheme:plan_weight(module, key, settings, dim)
  local slot = slots.find(module, key, "qconfig: patterns")
  if not settings or self.weights[slot] then
    return
  elseif slot:read_unquantized().dtype ~= "float32" then
    errors.raise_expected(
      slots.get_label(module, key),
      "float32 weights to quantize",
      slot:read_unquantized()
    )
  end
  dim = dim or (module.weight_layout and module:weight_layout(key) or {}).output_dim or 1
  local quantizer = self:create_quantizer(WeightFakeQuantize, settings, "min_max")
  local observer = quantizer.activation_post_process
  if observer.ch_axis then
    observer.ch_axis = settings.ch_axis or dim
    quantizer:reset_range(slot:read_unquantized():size(observer.ch_axis))
  end
  if key == "weight" and self.norms[module] then
    quantizer.fusion = { norm = self.norms[module], dim = dim }
  end
  self.weights[slot] = quantizer:train(module.training)
end

---Returns the keys of the weights of `module`, excluding those of its children.
---@param module shears.Module
---@return string[]
function Scheme:get_weight_keys(module)
  local pattern = patterns.find_inherited(self.patterns, module.class)
  return pattern and (pattern.weights or pattern.kind ~= "quantized" and {}) or module:prunable_names()
end

---@param layer shears.Module
---@param norm shears.Module?
---@return boolean
function Scheme:is_fused_pair(layer, norm)
  local quantizer = norm and self.norms[layer] == norm and self.weights[slots.find(layer, "weight", "")]
  return quantizer and quantizer.fusion ~= nil or false
end

---@param forward any
function Scheme:install(forward)
  self.model[Scheme.FIELD] = self.activations:train(self.model.training)
  for slot, quantizer in pairs(self.weights) do
    slot:set_quantizer(quantizer)
  end
  self.model.forward = forward
end

return Scheme
