-- Scaled dot-product attention, also used by MultiheadAttention. Each mask is converted to an additive bias.
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local ops = require("shears.core").ops

local NAME <const> = "scaled_dot_product_attention"

local M = { public = {} }

---@param error_prefix string
---@param mask shears.Tensor a bool mask, or a float bias
---@param mask_value boolean the value of a bool mask that excludes a key
---@return shears.Tensor
function M.mask_to_bias(error_prefix, mask, mask_value)
  if mask.dtype == "bool" then
    return ops.where(mask, mask_value and -math.huge or 0.0, mask_value and 0.0 or -math.huge)
  elseif not mask:is_floating_point() then
    fail("%s: expected a bool or float tensor, got %s", error_prefix, mask.dtype)
  end
  return mask
end

---Returns the bias that excludes the keys after each query's position.
---@param query_count integer
---@param key_count integer
---@return shears.Tensor
function M.create_causal_bias(query_count, key_count)
  return ops.full({ query_count, key_count }, -math.huge):triu(1)
end

---Returns the attention weights. A query whose keys are all masked gets zeros, not NaN.
---@param query shears.Tensor [..., queries, width]
---@param key shears.Tensor [..., keys, width]
---@param bias shears.Tensor?
---@param scale number
---@return shears.Tensor
function M.compute_weights(query, key, bias, scale)
  local scores = (query * scale):matmul(key:transpose(-2, -1))
  if not bias or bias:numel() == 0 then
    return scores:softmax(-1)
  end
  local has_key = bias:detach():amax(-1, true):ne(-math.huge)
  return (scores + ops.where(has_key, bias, 0.0)):softmax(-1) * has_key
end

---Grouped-query attention: repeats each head of the keys or values for the query heads that share it.
---@param tensor shears.Tensor
---@param query shears.Tensor
---@return shears.Tensor
local function repeat_heads(tensor, query)
  local head_count, query_head_count = tensor.shape[-3], query.shape[-3]
  if not (head_count and query_head_count) or head_count == 0 or query_head_count % head_count ~= 0 then
    local message = "%s: enable_gqa: expected a head count that divides the query's, got shapes %s and %s"
    fail(message, NAME, tensor.shape, query.shape)
  end
  return tensor:repeat_interleave(query_head_count // head_count, -3)
end

---@param query shears.Tensor
---@param key shears.Tensor
---@param value shears.Tensor
---@param mask shears.Tensor?
local function check_shapes(query, key, value, mask)
  local q, k, v = query.shape, key.shape, value.shape
  if #q < 2 or #k < 2 or #v < 2 or q[-1] ~= k[-1] or k[-2] ~= v[-2] then
    local message = "%s: expected query [..., L, E], key [..., S, E], value [..., S, Ev], got %s, %s, %s"
    fail(message, NAME, q, k, v)
  end
  if not mask then
    return
  end
  for dim = -1, -mask:dim(), -1 do
    local size = mask.shape[dim]
    local is_match = dim == -1 and size == k[-2]
      or dim == -2 and size == q[-2]
      or dim < -2 and (size == q[dim] or size == k[dim])
    if not is_match and (size ~= 1 or -dim > math.max(#q, #k)) then
      local message = "%s: attn_mask: expected a shape that broadcasts to [..., %d, %d] for query %s, got %s"
      fail(message, NAME, q[-2], k[-2], q, mask.shape)
    end
  end
end

local PARAMETERS = {
  { "query", "tensor" },
  { "key", "tensor" },
  { "value", "tensor" },
  { "attn_mask", "tensor?" },
  { "dropout_p", "fraction", 0 },
  { "is_causal", "boolean", false },
  { "scale", "number?" },
  { "enable_gqa", "boolean", false },
}

---softmax(query key' * scale + mask) value. In a bool mask, true includes the key.
---@type fun(query: shears.Tensor, key: shears.Tensor, value: shears.Tensor, ...: any): shears.Tensor
M.public.scaled_dot_product_attention = composite_helpers.define(
  NAME,
  PARAMETERS,
  function(query, key, value, mask, dropout_p, is_causal, scale, enable_gqa)
    check_shapes(query, key, value, mask)
    if enable_gqa then
      key, value = repeat_heads(key, query), repeat_heads(value, query)
    end
    local bias = mask and M.mask_to_bias(NAME .. ": attn_mask", mask, false)
    if is_causal then
      bias = M.create_causal_bias(query.shape[-2], key.shape[-2]) + (bias or 0)
    end
    local weights = M.compute_weights(query, key, bias, scale or query.shape[-1] ^ -0.5)
    -- Callers pass 0 outside training, and a graph needs the same operators in both modes.
    return ops.dropout(weights, dropout_p, dropout_p > 0):matmul(value)
  end
)

return M
