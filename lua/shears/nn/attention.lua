-- MultiheadAttention. The total width of the heads is `num_heads * head_dim`, which equals `embed_dim` until
-- heads are removed from the weights.
local Linear = require("shears.nn.linear").Linear
local Module = require "shears.module"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local attention = require "shears.nn.functional.attention"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"
local ops = require("shears.core").ops

local format_shape = composite_helpers.format_shape
local NAME <const> = "MultiheadAttention"
local PROJECTION_KEYS = { "q_proj_weight", "k_proj_weight", "v_proj_weight" }

---Multi-head attention, with projections of the query, key, value and output.
local MultiheadAttention = Module:extend(NAME)

local parse_settings = arguments.create_parser(NAME, {
  { "embed_dim", "size" },
  { "num_heads", "size" },
  { "dropout", "fraction", 0 },
  { "bias", "boolean", true },
  { "add_bias_kv", "boolean", false },
  { "add_zero_attn", "boolean", false },
  { "kdim", "size?" },
  { "vdim", "size?" },
  { "batch_first", "boolean", false },
})

---@param ... any embed_dim, num_heads, dropout, bias, add_bias_kv, add_zero_attn, kdim, vdim, batch_first
function MultiheadAttention:init(...)
  local args = parse_settings(...)
  local width = args.embed_dim
  if width % args.num_heads ~= 0 then
    fail("%s: num_heads: expected a divisor of embed_dim, %d, got %d", NAME, width, args.num_heads)
  end
  self.embed_dim, self.kdim, self.vdim = width, args.kdim or width, args.vdim or width
  self.num_heads, self.head_dim = args.num_heads, width // args.num_heads
  self.dropout, self.add_zero_attn, self.batch_first = args.dropout, args.add_zero_attn, args.batch_first

  self.is_packed = self.kdim == width and self.vdim == width
  for i, input_size in ipairs { width, self.kdim, self.vdim } do
    layer.add_parameter(self, PROJECTION_KEYS[i], not self.is_packed and { width, input_size })
  end
  layer.add_parameter(self, "in_proj_weight", self.is_packed and { 3 * width, width })
  layer.add_parameter(self, "in_proj_bias", args.bias and { 3 * width })
  layer.add_parameter(self, "bias_k", args.add_bias_kv and { 1, 1, width })
  layer.add_parameter(self, "bias_v", args.add_bias_kv and { 1, 1, width })
  self.out_proj = Linear(width, width, args.bias)
  self:reset_parameters()
end

function MultiheadAttention:reset_parameters()
  for _, key in ipairs(self:prunable_names()) do
    layer.reset_tensor(self, key, initializers.xavier_uniform_)
  end
  layer.reset_tensor(self, "in_proj_bias", initializers.zeros_)
  layer.reset_tensor(self.out_proj, "bias", initializers.zeros_)
  layer.reset_tensor(self, "bias_k", initializers.xavier_normal_)
  layer.reset_tensor(self, "bias_v", initializers.xavier_normal_)
end

---@return string[]
function MultiheadAttention:prunable_names()
  return self.is_packed and { "in_proj_weight" } or { table.unpack(PROJECTION_KEYS) }
end

function MultiheadAttention:refresh_sizes()
  local keys, shapes = self:prunable_names(), {}
  for i = 1, 3 do
    shapes[i] = layer.get_shape(self, keys[i] or keys[1])
  end
  self.embed_dim, self.kdim, self.vdim = shapes[1][2], shapes[2][2], shapes[3][2]
  self.num_heads = shapes[1][1] // self.head_dim // (self.is_packed and 3 or 1)
end

---@param self any
---@param inputs shears.Tensor[] query, key and value, in the caller's layout
local function check_inputs(self, inputs)
  local q, k, v = inputs[1].shape, inputs[2].shape, inputs[3].shape
  local batch = self.batch_first and 1 or 2
  local is_valid = (#q == 2 or #q == 3) and #k == #q and #v == #q and k[1] == v[1] and k[-2] == v[-2]
  if not is_valid or (#q == 3 and q[batch] ~= k[batch]) then
    local layout = self.batch_first and "[batch, %s, features]" or "[%s, batch, features]"
    local message = "%s: expected query %s, and key and value %s, batch optional, got %s, %s and %s"
    fail(message, NAME, layout:format "L", layout:format "S", q, k, v)
  end
end

---@param name string
---@param input shears.Tensor
---@param weight shears.Tensor
---@param bias shears.Tensor?
---@return shears.Tensor
local function project_input(name, input, weight, bias)
  if input.shape[-1] ~= weight.shape[2] then
    fail("%s: %s: expected %d features, got shape %s", NAME, name, weight.shape[2], input.shape)
  end
  return ops.linear(input, weight, bias)
end

---@param self any
---@param inputs shears.Tensor[] query, key and value
---@return shears.Tensor[] projections
local function project_inputs(self, inputs)
  local packed, bias = self.in_proj_weight, self.in_proj_bias
  if packed and rawequal(inputs[1], inputs[2]) and rawequal(inputs[1], inputs[3]) then
    return project_input("query", inputs[1], packed, bias):chunk(3, -1)
  end
  local weights, biases, projections = packed and packed:chunk(3), bias and bias:chunk(3), {}
  for i, name in ipairs { "query", "key", "value" } do
    projections[i] =
      project_input(name, inputs[i], weights and weights[i] or self[PROJECTION_KEYS[i]], biases and biases[i])
  end
  return projections
end

---@param self any
---@param projection shears.Tensor in the caller's layout
---@return shears.Tensor heads [batch, heads, positions, head_dim]
local function split_heads(self, projection)
  local heads = projection:unflatten(-1, { projection.shape[-1] // self.head_dim, self.head_dim })
  if heads:dim() == 3 then
    return heads:transpose(1, 2):unsqueeze(1)
  end
  return self.batch_first and heads:transpose(2, 3) or heads:permute(2, 3, 1, 4)
end

---Appends the unmasked positions: `learned` (`bias_k` or `bias_v`), and zeros if `add_zero_attn` is set.
---@param self any
---@param heads shears.Tensor of the keys or of the values
---@param learned shears.Tensor?
---@return shears.Tensor
local function append_positions(self, heads, learned)
  if learned then
    heads = ops.pad(heads, { 0, 0, 0, 1 })
      + ops.pad(learned:reshape(-1, 1, self.head_dim), { 0, 0, heads.shape[3], 0 })
  end
  return self.add_zero_attn and ops.pad(heads, { 0, 0, 0, 1 }) or heads
end

---@param name string
---@param mask shears.Tensor
---@param shapes integer[][] the valid shapes
---@return shears.Tensor
local function parse_mask(name, mask, shapes)
  local allowed, actual = arrays.map(shapes, format_shape), format_shape(mask.shape)
  if not arrays.contains(allowed, actual) then
    fail("%s: %s: expected shape %s, got %s", NAME, name, table.concat(allowed, " or "), actual)
  end
  return attention.mask_to_bias(NAME .. ": " .. name, mask, true)
end

---Merges the masks into one bias that broadcasts to [batch, heads, queries, keys]. Returns nil without masks.
---@param args table<string, any> the arguments of forward
---@param query shears.Tensor split into heads
---@param key_count integer
---@return shears.Tensor?
local function merge_masks(args, query, key_count)
  local batch, heads, query_count = table.unpack(query.shape)
  local bias
  if args.attn_mask then
    local shapes = { { query_count, key_count }, { batch * heads, query_count, key_count } }
    bias = parse_mask("attn_mask", args.attn_mask, shapes)
    bias = bias:dim() == 3 and bias:unflatten(1, { -1, heads }) or bias
  elseif args.is_causal then
    bias = attention.create_causal_bias(query_count, key_count)
  end
  if args.key_padding_mask then
    local shape = args.query:dim() == 3 and { batch, key_count } or { key_count }
    local padding =
      parse_mask("key_padding_mask", args.key_padding_mask, { shape }):unsqueeze(-2):unsqueeze(-2)
    bias = bias and bias + padding or padding
  end
  return bias
end

local parse_call = arguments.create_parser(NAME, {
  { "query", "tensor" },
  { "key", "tensor" },
  { "value", "tensor" },
  { "key_padding_mask", "tensor?" },
  { "need_weights", "boolean", true },
  { "attn_mask", "tensor?" },
  { "average_attn_weights", "boolean", true },
  { "is_causal", "boolean", false },
})

---Computes attention from the queries to the keys. In a bool mask, true excludes the key.
---@param ... any query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
---@return shears.Tensor output in the layout of the query
---@return shears.Tensor? weights [batch, queries, keys], or [batch, heads, queries, keys] if not averaged
function MultiheadAttention:forward(...)
  local args = parse_call(...)
  local inputs = { args.query, args.key, args.value }
  check_inputs(self, inputs)
  local projections = project_inputs(self, inputs)
  local query, key = split_heads(self, projections[1]), split_heads(self, projections[2])
  local value = append_positions(self, split_heads(self, projections[3]), self.bias_v)

  local key_count = key.shape[3]
  local bias = merge_masks(args, query, key_count)
  key = append_positions(self, key, self.bias_k)
  if bias and key.shape[3] > key_count then
    bias = ops.pad(bias, { 0, key.shape[3] - key_count })
  end
  local weights = attention.compute_weights(query, key, bias, self.head_dim ^ -0.5)
  weights = ops.dropout(weights, self.dropout, self.training)

  local is_batched, heads = args.query:dim() == 3, weights:matmul(value)
  heads = is_batched and not self.batch_first and heads:permute(3, 1, 2, 4) or heads:transpose(2, 3)
  local output = self.out_proj((is_batched and heads or heads:squeeze(1)):flatten(-2))
  if not args.need_weights then
    return output
  end
  weights = args.average_attn_weights and weights:mean(2) or weights
  return output, is_batched and weights or weights:squeeze(1)
end

return { MultiheadAttention = MultiheadAttention }
