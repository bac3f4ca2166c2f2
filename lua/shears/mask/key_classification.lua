-- Decides which entries of a table of tensors are layers' weights, from their names, shapes and types. The Pruner,
-- `sh.sparsity`, `shears inspect` and `shears prune` all use this one classification.
local arrays = require "shears.base.arrays"
local maps = require "shears.base.maps"
local state_keys = require "shears.module.state_keys"
local weight_norm_link = require "shears.module.weight_norm_link"

local key_classification = {}

---How a tensor and its companions store one weight.
---@class shears.StoredWeight
---@field name string the weight's name in its model, such as "fc.weight" for the key "fc.weight_v"
---@field mask shears.Tensor?
---@field gain shears.Tensor? the `g` of a weight norm, whose `v` is the tensor
---@field scale shears.Tensor? of int8 levels, with the tensor's rank
---@field unsupported string? the reason why the weight cannot be pruned

---@class shears.ClassifiedKey: shears.Leaf
---@field weight shears.StoredWeight? nil for a companion of another key
---@field reason string? why it is not a default target
---@field is_weight boolean? it is a default target, or would be if its storage were supported

---@alias shears.TensorsByName table<string, shears.Tensor>

local PARAMETRIZED = "tensors of an unknown parametrization"
local QUANTIZED = "quantized weights of an unknown layout"
key_classification.QUANTIZED = QUANTIZED

-- Patterns of the last component of a weight's name.
local WEIGHT_KEYS =
  { "%f[%a]weights?_?%d*$", "^weight_[ih][hr]$", "^weight_[ih][hr]_l%d+$", "^weight_.*_reverse$" }

-- The suffixes of the levels, and of the scale and the zero point: in compressed-tensors, torchao's pickles and
-- safetensors, optimum-quanto, and `sh.QuantizedTensor`.
local INT8_LAYOUTS = {
  { "%.__args__%.4%.qdata", ".__args__.4.scale", ".__args__.4.zero_point" },
  { "_qdata", "_scale", "_zero_point" },
  { "%._data", "._scale", "._shift" },
  { "%.integers", ".scale", ".zero_point" },
  { "", "_scale", "_zero_point", "_zeros", "_zp", "_offset" },
}
local LEVEL_TYPES = maps.word_set "int8 uint8 int32"

local TRAINING_STATE = maps.word_set "optimizer optimizers optim exp_avg exp_avg_sq grads gradients masks"
local FIXED_BASES = maps.word_set "stft istft dft idft filterbank"
local EMBEDDINGS = maps.word_set "emb embs wte wpe"

---@param text string
---@param pattern string of one token
---@param set table<string, boolean>
---@return boolean
local function has_token(text, pattern, set)
  for token in text:gmatch(pattern) do
    if set[token] then
      return true
    end
  end
  return false
end

---@param name string
---@return boolean
local function is_weight_name(name)
  local key = name:match "^.*%.(.*)$" or name
  for _, pattern in ipairs(WEIGHT_KEYS) do
    if key:find(pattern) then
      return true
    end
  end
  -- PyTorch's quantized linear and recurrent layers.
  return (
    name:find "_packed_params%."
    or name:find "_all_weight_values%."
    or name:find "_packed_weight_[ih]h%."
  ) ~= nil
end

---Returns why the tensor `name` of a model is not a default target, or nil if it is one. As in a module, only the
---weights of linear, convolutional, recurrent and attention layers are.
---@param name string
---@param tensor shears.Tensor
---@param by_name shears.TensorsByName
---@return string?
local function find_exclusion(name, tensor, by_name)
  local prefix = name:match "^.*%." or ""
  local path, bias = prefix:lower(), by_name[prefix .. "bias"]
  local layer_name = ("." .. path):match "^.*%.(%d*[^.%d][^.]*)[.%d]*$" or ""
  local is_embedding = layer_name:find "embed"
    or layer_name:find "_bias$"
    or name:find "%._packed_weight$"
    or has_token(layer_name, "%a+", EMBEDDINGS)
  if has_token(path, "[^.]+", TRAINING_STATE) then
    return "training state"
  elseif tensor.ndim < 2 or (bias and bias.shape == tensor.shape and not name:find "_weight$") then
    return "biases, scales and statistics"
  elseif not is_weight_name(name) then
    return "tensors not known to be weights"
  elseif path:find "%f[%a]lora%f[%A]" then
    return "low-rank adapters"
  elseif not bias and is_embedding and tensor.ndim == 2 then
    return "embeddings"
  elseif not bias and has_token(path, "%a+", FIXED_BASES) then
    return "fixed bases"
  end
  return nil
end

---@param gain shears.Tensor?
---@param direction shears.Tensor
---@return boolean
local function is_gain(gain, direction)
  return gain ~= nil
    and gain:is_floating_point()
    and arrays.equal(gain.shape, select(2, weight_norm_link.infer_link(gain, direction.shape))[1])
end

---Returns `scale` with the rank of `levels`, if each of its elements covers one block of them.
---@param scale shears.Tensor
---@param levels shears.Tensor
---@return shears.Tensor?
local function align_scale(scale, levels)
  while scale.ndim < levels.ndim do
    scale = scale:unsqueeze(-1)
  end
  for dim, size in ipairs(scale.shape) do
    if size == 0 or dim > levels.ndim or levels.shape[dim] % size ~= 0 then
      return nil
    end
  end
  return scale
end

---@class shears.KeyClassifier
---@field by_name shears.TensorsByName
---@field has_link_state table<string, boolean> by weight name: its chain has tensors other than two originals
---@field is_companion table<string, boolean> by key
local Classifier = {}
Classifier.__index = Classifier

---@param name string
---@return string? weight_name nil unless `name` is `PREFIX.parametrizations.KEY.MEMBER`
---@return string? member
local function parse_chain_key(name)
  local prefix, key, member = ("." .. name):match "^%.(.-)%f[^.]parametrizations%.([^.]+)%.(.+)$"
  return prefix and prefix .. key, member
end

---Returns the tensor of `key`, and records that it belongs to another key's weight.
---@param key string
---@return shears.Tensor?
function Classifier:take_companion(key)
  self.is_companion[key] = true
  return self.by_name[key]
end

---@param name string of the weight
---@param shape integer[]?
---@return shears.Tensor?
function Classifier:take_mask(name, shape)
  local mask = self.by_name[name .. "_mask"]
  local is_valid = mask and mask.shape == (shape or mask.shape) and state_keys.is_binary(mask)
  return is_valid and self:take_companion(name .. "_mask") or nil
end

---Recognizes symmetric int8 levels, in which the level 0 is the weight 0.
---@param key string
---@param levels shears.Tensor
---@return shears.StoredWeight
function Classifier:read_quantized(key, levels)
  for _, layout in ipairs(INT8_LAYOUTS) do
    local name = key:match("^(.*)" .. layout[1] .. "$")
    local stored = name
      and levels.dtype == "int8"
      and is_weight_name(name)
      and self.by_name[name .. layout[2]]
    local scale = stored and align_scale(stored, levels) or nil
    for i = 3, #layout do
      local zero_point = scale and self.by_name[name .. layout[i]]
      scale = not (zero_point and zero_point:ne(0):any():item()) and scale or nil
    end
    if scale then
      return { name = name, scale = scale, mask = self:take_mask(name, levels.shape) }
    end
  end
  return { name = key:match "^(.*weight)%." or key, unsupported = QUANTIZED }
end

---@param key string
---@param tensor shears.Tensor
---@return shears.StoredWeight
function Classifier:read_weight(key, tensor)
  local name, member = parse_chain_key(key)
  local stem, suffix = key:match "^(.*)_(%l+)$"
  local gain_key = member == "original1" and not self.has_link_state[name] and key:sub(1, -2) .. "0"
    or not name and suffix == "v" and stem .. "_g"
  if gain_key and is_gain(self.by_name[gain_key], tensor) then
    name = name or stem
    return { name = name, gain = self:take_companion(gain_key), mask = self:take_mask(name, tensor.shape) }
  elseif name then
    return { name = name, unsupported = PARAMETRIZED, mask = self:take_mask(name) }
  elseif suffix == "orig" then
    local mask = self:take_mask(stem, tensor.shape)
    local weight_name = stem:match "^(.*weight)_%l+$" -- a part of a weight norm or spectral norm was pruned
    if weight_name and not is_weight_name(stem) then
      return { name = weight_name, unsupported = PARAMETRIZED }
    end
    return { name = stem, mask = mask, unsupported = not mask and PARAMETRIZED or nil }
  elseif LEVEL_TYPES[tensor.dtype] and tensor.ndim >= 2 and key:find "weight" then
    local last = key:match "^.*weight(.*)$"
    if not (last:find "zero" or last:find "mask" or last:find "scale" or last:find "_zp") then
      return self:read_quantized(key, tensor)
    end
  end
  return { name = key }
end

---Classifies the tensors of a table, in the order given.
---@param leaves shears.Leaf[]
---@return shears.ClassifiedKey[]
function key_classification.classify(leaves)
  local classifier = setmetatable({ by_name = {}, has_link_state = {}, is_companion = {} }, Classifier)
  for _, leaf in ipairs(leaves) do
    classifier.by_name[leaf.name] = leaf.value
    local name, member = parse_chain_key(leaf.name)
    if name and member ~= "original0" and member ~= "original1" then
      classifier.has_link_state[name] = true
    end
  end
  local keys = {}
  for i, leaf in ipairs(leaves) do
    local weight, tensor = classifier:read_weight(leaf.name, leaf.value), leaf.value
    local reason = weight.unsupported or find_exclusion(weight.name, tensor, classifier.by_name)
    if not (reason or weight.scale or tensor:is_floating_point()) then
      reason = "tensors not known to be weights"
    end
    keys[i] = { name = leaf.name, value = tensor, weight = weight, reason = reason }
  end
  for _, key in ipairs(keys) do
    local weight = key.weight --[[@as shears.StoredWeight]]
    if classifier.is_companion[key.name] then
      key.weight, key.reason = nil, "masks and gains"
    elseif weight.unsupported then
      local excluded = find_exclusion(weight.name, weight.mask or key.value, classifier.by_name)
      key.is_weight = not excluded or weight.unsupported == QUANTIZED and not is_weight_name(weight.name)
    else
      key.is_weight = not key.reason
    end
  end
  return keys
end

return key_classification
