-- Attention, rotary embeddings and key-value caches: the standard operators, and ONNX Runtime's.
local Expansion = require "shears.onnx.expansion"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local fail = require("shears.base.errors").fail

local ops = core.ops

---@type table<string, shears.onnx.Definition>
local M = {}

---@param count integer
---@return shears.Tensor
local function create_indices(count)
  return ops.arange(0, count, 1, "int64")
end

---Converts [batch, steps, features] to [batch, heads, steps, features]. Other ranks are returned unchanged.
---@param x shears.Tensor
---@param head_count integer?
---@return shears.Tensor
local function split_heads(x, head_count)
  if x:dim() == 3 and (head_count or 0) < 1 then
    fail "inputs of 3 dimensions need q_num_heads and kv_num_heads"
  end
  return x:dim() == 3 and x:unflatten(3, { head_count, -1 }):transpose(2, 3) or x
end

---@param x shears.Tensor [batch, heads, steps, features]
---@return shears.Tensor
local function merge_heads(x)
  return x:transpose(2, 3):flatten(3)
end

---@param past shears.Tensor?
---@param x shears.Tensor
---@return shears.Tensor
local function append_steps(past, x)
  return past and past.shape[3] > 0 and ops.cat({ past, x }, 3) or x
end

---Returns the scaled products of queries and keys, where groups of query heads may share a key head.
---@param query shears.Tensor
---@param key shears.Tensor
---@param value shears.Tensor
---@param scale number?
---@return shears.Tensor scores [batch, heads, queries, keys]
---@return shears.Tensor value with one head for each query head
local function compute_scores(query, key, value, scale)
  local group_size = query.shape[2] // math.max(key.shape[2], 1)
  if group_size > 1 then
    key, value = key:repeat_interleave(group_size, 2), value:repeat_interleave(group_size, 2)
  end
  return query:matmul(key.mT) * (scale or query.shape[4] ^ -0.5), value
end

---@param scores shears.Tensor
---@param softcap number 0 for none
---@return shears.Tensor
local function apply_softcap(scores, softcap)
  return softcap > 0 and (scores / softcap):tanh() * softcap or scores
end

---Adds -inf to the scores of the keys more than `left` before their query, or more than `right` after it.
---@param scores shears.Tensor
---@param offset integer|shears.Tensor the position of the first query among the keys; [batch, 1, 1, 1]
---@param left integer -1 for no bound
---@param right integer likewise
---@return shears.Tensor
local function apply_window(scores, offset, left, right)
  if left < 0 and right < 0 then
    return scores
  end
  local distances = create_indices(scores.shape[4]) - create_indices(scores.shape[3]):unsqueeze(2) - offset
  local is_hidden = right >= 0 and distances:gt(right) or nil
  if left >= 0 then
    is_hidden = is_hidden and is_hidden | distances:lt(-left) or distances:lt(-left)
  end
  return scores + ops.where(is_hidden, -math.huge, 0.0)
end

---@param scores shears.Tensor
---@param mask shears.Tensor boolean or additive; it may omit the last keys
---@return shears.Tensor
local function apply_mask(scores, mask)
  local bias = mask.dtype == "bool" and ops.where(mask, 0.0, -math.huge) or common.to_floating(mask)
  local pad_count = scores.shape[4] - bias.shape[-1]
  return scores + (pad_count > 0 and ops.pad(bias, { 0, pad_count }, "constant", -math.huge) or bias)
end

M.Attention = {
  inputs = { 3, 7 },
  outputs = 4,
  ranks = { { 3, 4 }, { 3, 4 }, { 3, 4 }, { 1, 4 }, { 4, 4 }, { 4, 4 }, { 1, 1 } },
  attributes = {
    { "is_causal", "count", 0 },
    { "kv_num_heads", "size?" },
    { "left_window_size", "integer?" },
    { "q_num_heads", "size?" },
    { "qk_matmul_output_mode", "count?" },
    { "right_window_size", "integer?" },
    { "scale", "number?" },
    { "softcap", "nonnegative", 0 },
    { "softmax_precision", "count?" },
  },
  prepare = function(a, node)
    a.result_count = node.last_used
  end,
  run = function(a, query, key, value, mask, past_key, past_value, lengths)
    local is_packed = query:dim() == 3
    if key:dim() ~= query:dim() or value:dim() ~= query:dim() then
      fail("expected Q, K and V of one rank, got shapes %s, %s and %s", query.shape, key.shape, value.shape)
    end
    key = append_steps(past_key, split_heads(key, a.kv_num_heads))
    value = append_steps(past_value, split_heads(value, a.kv_num_heads))
    local products, values = compute_scores(split_heads(query, a.q_num_heads), key, value, a.scale)
    local capped = apply_softcap(products, a.softcap)
    local scores, offset = mask and apply_mask(capped, mask) or capped, past_key and past_key.shape[3] or 0
    if lengths then
      lengths = lengths:reshape(-1, 1, 1, 1)
      scores, offset = apply_mask(scores, create_indices(key.shape[3]):lt(lengths)), lengths - scores.shape[3]
    end
    local left = a.left_window_size or -1
    scores = apply_window(scores, offset, left, a.is_causal ~= 0 and 0 or a.right_window_size or -1)
    -- A query with no visible key outputs zeros.
    local is_masked = (mask or lengths or left >= 0) and scores:amax(4, true):eq(-math.huge)
    local weights = ops.softmax(is_masked and ops.where(is_masked, 0.0, scores) or scores, 4)
    local y = weights:matmul(values)
    y = is_masked and ops.where(is_masked, 0.0, y) or y
    local results = { is_packed and merge_heads(y) or y, key, value }
    if a.result_count == 4 then
      results[4] = ({ [0] = products, capped, scores })[a.qk_matmul_output_mode or 0]
        or is_masked and ops.where(is_masked, 0.0, weights)
        or weights
    end
    return table.unpack(results, 1, a.result_count or 1)
  end,
}

---Rotates pairs among the first `2 * cos.shape[3]` features of each head.
---@param x shears.Tensor [batch, heads, steps, features]
---@param cos shears.Tensor [batch, steps, pairs]
---@param sin shears.Tensor
---@param is_interleaved boolean whether a pair is adjacent, instead of one from each half
---@return shears.Tensor
local function rotate(x, cos, sin, is_interleaved)
  local size, pair_dim = 2 * cos.shape[3], is_interleaved and 5 or 4
  local pairs = x:narrow(4, 1, size):unflatten(4, is_interleaved and { -1, 2 } or { 2, -1 })
  local real, imaginary = pairs:narrow(pair_dim, 1, 1), pairs:narrow(pair_dim, 2, 1)
  cos, sin = cos:unsqueeze(2):unsqueeze(pair_dim), sin:unsqueeze(2):unsqueeze(pair_dim)
  local y = ops.cat({ real * cos - imaginary * sin, real * sin + imaginary * cos }, pair_dim):flatten(4)
  return size < x.shape[4] and ops.cat({ y, x:narrow(4, size + 1, x.shape[4] - size) }, 4) or y
end

---@param cache shears.Tensor [positions, pairs]
---@param positions shears.Tensor [batch, steps]
---@return shears.Tensor
local function select_positions(cache, positions)
  return cache:index_select(1, positions:flatten()):unflatten(1, positions.shape)
end

local ROTARY_ATTRIBUTES =
  { { "interleaved", "count", 0 }, { "num_heads", "count", 0 }, { "rotary_embedding_dim", "count", 0 } }

---@param a table
---@param x shears.Tensor
---@param cos shears.Tensor
---@param sin shears.Tensor
---@param positions shears.Tensor?
---@return shears.Tensor
local function embed_positions(a, x, cos, sin, positions)
  if positions then
    cos, sin = select_positions(cos, positions), select_positions(sin, positions)
  end
  local head_count = a.num_heads > 0 and a.num_heads or x.shape[3] // math.max(2 * cos.shape[-1], 1)
  local y = rotate(split_heads(x, head_count), cos, sin, a.interleaved ~= 0)
  return x:dim() == 3 and merge_heads(y) or y
end

M.RotaryEmbedding = {
  inputs = { 3, 4 },
  ranks = { { 3, 4 }, { 2, 3 }, { 2, 3 }, { 2, 2 } },
  attributes = ROTARY_ATTRIBUTES,
  run = embed_positions,
}

M["com.microsoft.RotaryEmbedding"] = {
  inputs = { 4, 4 },
  ranks = { { 3, 4 }, { 0, 2 }, { 2, 2 }, { 2, 2 } },
  attributes = arrays.extend(
    { { "scale", "number", 1 }, { "is_packed_batching", "count", 0 } },
    ROTARY_ATTRIBUTES
  ),
  prepare = function(a)
    return (a.scale ~= 1 or a.is_packed_batching ~= 0) and "scale and is_packed_batching are not supported"
      or nil
  end,
  run = function(a, x, positions, cos, sin)
    if positions:dim() < 2 then -- the position of the first step
      positions = (positions + create_indices(x.shape[-2])):unsqueeze(1)
    end
    return embed_positions(a, x, cos, sin, positions)
  end,
}

---Returns `cache` with `update` written along `dim`, from the index `starts` of each sample. It gathers, since
---plans do not support scatter.
---@param cache shears.Tensor
---@param update shears.Tensor
---@param dim integer
---@param starts shears.Tensor? [batch]; zeros by default
---@param is_circular boolean
---@return shears.Tensor
local function write_steps(cache, update, dim, starts, is_circular)
  local size, step_count, rank = cache.shape[dim], update.shape[dim], cache:dim()
  local steps = common.align(create_indices(size), dim, rank)
  steps = starts and steps - common.align(starts:long(), 1, rank) or steps
  steps = is_circular and steps % size or steps
  local written = step_count == 1 and update
    or update:gather(dim, steps:clamp(0, step_count - 1):expand(cache.shape))
  return ops.where(steps:ge(0) & steps:lt(step_count), written, cache)
end

M.TensorScatter = {
  inputs = { 2, 3 },
  ranks = { [3] = { 1, 1 } },
  attributes = { { "axis", "integer", -2 }, { "mode", { "linear", "circular" }, "linear" } },
  run = function(a, cache, update, starts)
    local dim = common.to_dim(a.axis, cache:dim())
    if starts and a.mode == "linear" then -- indexing an arange rejects a write past the end
      starts = create_indices(cache.shape[dim] - update.shape[dim] + 1):index_select(1, starts)
    end
    return write_steps(cache, update, dim, starts, a.mode == "circular")
  end,
}

local MULTI_HEAD_ATTRIBUTES = {
  { "mask_filter_value", "number", -10000.0 },
  { "num_heads", "size" },
  { "scale", "number?" },
  { "unidirectional", "count", 0 },
}

---Returns which keys a padding mask of ONNX Runtime hides, in a shape that broadcasts to `scores`.
---@param mask shears.Tensor lengths; ends and then starts; [batch, keys]; or [batch, queries, keys]
---@param scores shears.Tensor
---@return shears.Tensor
local function find_padding(mask, scores)
  if mask:dim() > 1 then
    return (mask:dim() == 2 and mask:unsqueeze(2) or mask):unsqueeze(2):le(0)
  end
  local indices, bounds = create_indices(scores.shape[4]), mask:reshape(-1, scores.shape[1], 1, 1, 1)
  return #bounds == 1 and indices:ge(bounds[1]) or indices:ge(bounds[1]) | indices:lt(bounds[2])
end

M["com.microsoft.MultiHeadAttention"] = {
  inputs = { 3, 8 },
  outputs = 3,
  ranks = { { 3, 3 }, { 3, 4 }, { 3, 4 }, { 1, 1 }, { 1, 3 }, { 4, 4 }, { 4, 4 }, { 4, 4 } },
  attributes = MULTI_HEAD_ATTRIBUTES,
  run = function(a, query, key, value, bias, mask, score_bias, past_key, past_value)
    if bias then
      local size = query.shape[3]
      query = query + bias:narrow(1, 1, size)
      if key:dim() == 3 then
        key, value =
          key + bias:narrow(1, size + 1, size), value + bias:narrow(1, 2 * size + 1, value.shape[3])
      end
    end
    key = append_steps(past_key, split_heads(key, a.num_heads))
    value = append_steps(past_value, split_heads(value, a.num_heads))
    local scores =
      compute_scores(split_heads(query, a.num_heads), key, value, a.scale ~= 0 and a.scale or nil)
    scores = score_bias and scores + score_bias or scores
    scores = mask and scores + ops.where(find_padding(mask, scores), a.mask_filter_value, 0.0) or scores
    if a.unidirectional ~= 0 and scores.shape[3] > 1 then
      scores = apply_window(scores, past_key and past_key.shape[3] or 0, -1, 0)
    end
    return merge_heads(ops.softmax(scores, 4):matmul(value)), key, value
  end,
}

M["com.microsoft.Attention"] = {
  inputs = { 2, 6 },
  outputs = 2,
  attributes = arrays.extend({
    { "do_rotary", "count", 0 },
    { "past_present_share_buffer", "count", 0 },
    { "qkv_hidden_sizes", "integers?" },
    { "rotary_embedding_dim", "count?" },
  }, MULTI_HEAD_ATTRIBUTES),
  prepare = function(a, node)
    a.gives_present = node.last_used > 1
    local is_supported = a.do_rotary == 0 and a.past_present_share_buffer == 0
    return not is_supported and "do_rotary and past_present_share_buffer are not supported" or nil
  end,
  expand = function(e, a, x, weight, bias, mask, past, score_bias)
    if not (core.is_tensor(weight) and weight:dim() == 2) then
      fail "expected a constant weight of 2 dimensions"
    end
    local sizes = a.qkv_hidden_sizes or common.fill_array(3, weight.shape[2] // 3)
    local projected = e:add_sum(e:add("MatMul", { x, weight }), bias)
    local inputs = { e:add_with_list("Split", projected, "split", sizes, { axis = 2 }) }
    inputs[5], inputs[6] = mask, score_bias
    if past then
      inputs[7] = e:add("Gather", { past, common.to_int64(0) })
      inputs[8] = e:add("Gather", { past, common.to_int64(1) })
    end
    local values = Expansion.select_attributes(a, "mask_filter_value num_heads scale unidirectional")
    local y, key, value =
      e:add("com.microsoft.MultiHeadAttention", inputs, values, a.gives_present and 3 or 1)
    if not a.gives_present then
      return { y }
    end
    key, value =
      e:add_with_list("Unsqueeze", key, "axes", { 0 }, {}),
      e:add_with_list("Unsqueeze", value, "axes", { 0 }, {})
    return { y, (e:add("Concat", { key, value }, { axis = 0 })) }
  end,
}

---Returns the present cache of GroupQueryAttention: `x` written from `starts`, in at least `size` steps.
---@param past shears.Tensor?
---@param x shears.Tensor
---@param starts shears.Tensor
---@param size integer
---@return shears.Tensor
local function update_cache(past, x, starts, size)
  local cache = past or x:narrow(3, 1, 0)
  local padding = ops.full({ x.shape[1], x.shape[2], math.max(size - cache.shape[3], 0), x.shape[4] }, 0.0)
  return write_steps(append_steps(cache, padding), x, 3, starts, false)
end

M["com.microsoft.GroupQueryAttention"] = {
  inputs = { 1, 11 },
  outputs = 3,
  ranks = { { 3, 3 }, { 3, 3 }, { 3, 3 }, { 4, 4 }, { 4, 4 } },
  attributes = {
    { "do_rotary", "count", 0 },
    { "kv_num_heads", "size" },
    { "local_window_size", "integer", -1 },
    { "num_heads", "size" },
    { "rotary_interleaved", "count", 0 },
    { "scale", "number", 0 },
    { "softcap", "nonnegative", 0 },
  },
  run = function(a, query, key, value, past_key, past_value, last_indices, size, cos, sin, positions, bias)
    if key then
      query, key, value =
        split_heads(query, a.num_heads), split_heads(key, a.kv_num_heads), split_heads(value, a.kv_num_heads)
    else
      local counts = { a.num_heads, a.kv_num_heads, a.kv_num_heads }
      query, key, value = table.unpack(split_heads(query, a.num_heads + 2 * a.kv_num_heads):split(counts, 2))
    end
    local step_count = query.shape[3]
    -- A prompt that is padded at its end starts at 0.
    local starts = (last_indices:flatten():long() + 1 - step_count):clamp { min = 0 }
    if a.do_rotary ~= 0 then
      positions = positions or starts:unsqueeze(2) + create_indices(step_count)
      cos, sin = select_positions(cos, positions), select_positions(sin, positions)
      query, key =
        rotate(query, cos, sin, a.rotary_interleaved ~= 0), rotate(key, cos, sin, a.rotary_interleaved ~= 0)
    end
    size = common.to_scalar(size)
    key, value = update_cache(past_key, key, starts, size), update_cache(past_value, value, starts, size)
    local scores, values = compute_scores(query, key, value, a.scale ~= 0 and a.scale or nil)
    scores = apply_softcap(scores, a.softcap)
    scores = bias and apply_mask(scores, bias) or scores
    scores = apply_window(scores, starts:reshape(-1, 1, 1, 1), math.max(a.local_window_size - 1, -1), 0)
    return merge_heads(ops.softmax(scores, 4):matmul(values)), key, value
  end,
}

return M
