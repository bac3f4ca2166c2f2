-- Gram matrices of the inputs of one forward call, per layer type. The shape is [groups, inputs, inputs], and
-- each group covers an equal range of the outputs.
local input_norms = require "shears.mask.input_norms"

local T = require("shears.tensor").functions

local input_gram = {}

local MAX_PATCH_VALUES = 1 << 24 -- approximate limit on patch values in memory

---@param input shears.Tensor [..., features]
---@return shears.Tensor
local function compute_gram(input)
  local rows = input_norms.flatten_rows(input):float()
  return rows:t():matmul(rows)
end

---@type table<string, shears.InputRule>
local rules = {}

function rules.linear(_, _, inputs)
  return compute_gram(inputs[1]):unsqueeze(1)
end

function rules.recurrent(module, key, inputs)
  return input_norms.sum_over_steps(module, key, inputs, compute_gram):unsqueeze(1)
end

function rules.attention(_, key, inputs)
  return input_norms.sum_over_projections(key, inputs, compute_gram)
end

---Extracts patches with one-hot filters, so that `_convolve` handles stride, padding and dilation.
function rules.convolution(module, _, inputs)
  local shape, groups = module.weight.shape, module.groups
  local channels = shape[module.transposed and 1 or 2]
  local width = module.weight:numel() // shape[module.transposed and 2 or 1]
  local filters = T.eye(width):tile(groups, 1):reshape { -1, channels, table.unpack(shape, 3) }
  filters = module.transposed and filters:transpose(1, 2) or filters
  local images = inputs[1]:dim() < #shape and inputs[1]:unsqueeze(1) or inputs[1]
  local values_per_image = math.max(images:numel() // math.max(#images, 1) * width // channels, 1)
  local sums = T.zeros(groups, width, width)
  for _, chunk in ipairs(images:split(math.max(MAX_PATCH_VALUES // values_per_image, 1), 1)) do
    local patches = module:_convolve(filters, nil, chunk, inputs[2])
    patches = patches:transpose(1, 2):reshape(groups, width, -1)
    sums:add_(patches:matmul(patches.mT))
  end
  return sums
end

---Returns the rule for the tensor `key` of `module`, or nil if it is unsupported.
---@param module shears.Module
---@param key string
---@return shears.InputRule?
function input_gram.find_rule(module, key)
  if module.transposed and module.groups ~= 1 then
    return nil -- each row of the weight contributes to an output of every group
  end
  return rules[input_norms.get_layer_type(module, key)]
end

return input_gram
