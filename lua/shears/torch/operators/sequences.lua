-- Recurrent operators whose weights are not those of one layer, and attention.
local F = require "shears.nn.functional"
local NONE = require("shears.torch.values").NONE
local attention = require "shears.nn.functional.attention"
local core = require "shears.core"
local define = require("shears.torch.operators.registry").define
local run = require "shears.graph.run"

local T, ops = require("shears.tensor").functions, core.ops

for name, operator in pairs { lstm = "lstm", gru = "gru", rnn_tanh = "rnn", rnn_relu = "rnn" } do
  local nonlinearity = name:match "^rnn_(.*)"

  define(name .. "_cell", "input hx w_ih w_hh b_ih b_hh", function(input, hx, w_ih, w_hh, b_ih, b_hh)
    local args = { input = input:unsqueeze(1), nonlinearity = nonlinearity }
    args.weight_ih, args.weight_hh, args.bias_ih, args.bias_hh = w_ih, w_hh, b_ih, b_hh
    args.hidden, args.cell = table.unpack(name == "lstm" and hx or { hx })
    local _, hidden, cell = run.operator(operator, args)
    return cell and { hidden, cell } or hidden
  end)

  local signature = "input hx params has_biases num_layers dropout train bidirectional batch_first"
  define(
    name,
    signature,
    function(input, hx, weights, has_biases, layer_count, _, _, is_bidirectional, batch_first)
      if type(has_biases) ~= "boolean" then
        error("packed sequences are not supported", 0)
      end
      local direction_count, hiddens, cells = is_bidirectional and 2 or 1, {}, {}
      local stride = #weights // (layer_count * direction_count)
      input = batch_first and input:transpose(1, 2) or input
      for depth = 1, layer_count do
        local outputs = {}
        for direction = 1, direction_count do
          local index = (depth - 1) * direction_count + direction
          local unit = { table.unpack(weights, (index - 1) * stride + 1, index * stride) }
          local args = { input = input, reverse = direction == 2, nonlinearity = nonlinearity }
          args.weight_hr = stride % 2 == 1 and table.remove(unit) or nil
          args.weight_ih, args.weight_hh, args.bias_ih, args.bias_hh = table.unpack(unit)
          args.hidden, args.cell =
            (name == "lstm" and hx[1] or hx)[index], name == "lstm" and hx[2][index] or nil
          outputs[direction], hiddens[index], cells[index] = run.operator(operator, args)
        end
        input = outputs[2] and ops.cat(outputs, 3) or outputs[1]
      end
      return { batch_first and input:transpose(1, 2) or input, T.stack(hiddens), cells[1] and T.stack(cells) }
    end
  )
end

define(
  "scaled_dot_product_attention",
  "query key value attn_mask dropout_p=0 is_causal=false scale enable_gqa=false",
  F
)

define(
  "_scaled_dot_product_flash_attention_for_cpu",
  "query key value dropout_p=0 is_causal=false attn_mask scale",
  function(query, key, value, dropout_p, is_causal, mask, scale)
    return { F.scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal, scale), NONE }
  end
)
define(
  "_scaled_dot_product_efficient_attention",
  "query key value attn_bias compute_log_sumexp dropout_p=0 is_causal=false scale",
  function(query, key, value, bias, _, ...)
    return { F.scaled_dot_product_attention(query, key, value, bias, ...), NONE, NONE, NONE }
  end
)

---The fused attention of nn.MultiheadAttention, on [batch, positions, features].
---@param inputs shears.Tensor[] query, key and value
---@param head_count integer
---@param weights shears.Tensor[] the weight and the bias of the packed input projection, then of the output's
---@param mask shears.Tensor? true or non-zero excludes a key
---@param mask_type integer? 1 for a padding mask of [batch, keys]
---@return shears.Tensor output
---@return shears.Tensor attention_weights
local function attend(inputs, head_count, weights, mask, mask_type)
  local matrices, biases, heads = weights[1]:chunk(3), weights[2]:chunk(3), {}
  for index, input in ipairs(inputs) do
    heads[index] =
      ops.linear(input, matrices[index], biases[index]):unflatten(-1, { head_count, -1 }):transpose(2, 3)
  end
  local bias = mask and attention.mask_to_bias("mask", mask:ne(0), true)
  bias = bias and mask_type == 1 and bias:unsqueeze(2):unsqueeze(2) or bias
  local probabilities = attention.compute_weights(heads[1], heads[2], bias, heads[1].shape[-1] ^ -0.5)
  return ops.linear(probabilities:matmul(heads[3]):transpose(2, 3):flatten(3), weights[3], weights[4]),
    probabilities
end

define(
  "_native_multi_head_attention",
  "query key value embed_dim num_head qkv_weight qkv_bias proj_weight proj_bias mask need_weights=true "
    .. "average_attn_weights=true mask_type",
  function(query, key, value, _, head_count, ...)
    local mask, needs_weights, averages, mask_type = select(5, ...)
    local output, probabilities = attend({ query, key, value }, head_count, { ... }, mask, mask_type)
    return { output, needs_weights and (averages and probabilities:mean(2) or probabilities) or NONE }
  end
)

define(
  "_transformer_encoder_layer_fwd",
  "src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias use_gelu norm_first eps norm_weight_1 "
    .. "norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask mask_type",
  function(input, width, head_count, ...)
    local weights, uses_gelu, normalizes_first, eps = { ... }, select(5, ...)
    local function apply_block(compute, first)
      local function normalize(tensor)
        return ops.layer_norm(tensor, { width }, weights[first], weights[first + 1], eps)
      end
      input = normalizes_first and input + compute(normalize(input)) or normalize(input + compute(input))
    end
    apply_block(function(tensor)
      return (attend({ tensor, tensor, tensor }, head_count, weights, weights[16], weights[17]))
    end, 8)
    apply_block(function(tensor)
      local hidden = (uses_gelu and ops.gelu or ops.relu)(ops.linear(tensor, weights[12], weights[13]))
      return ops.linear(hidden, weights[14], weights[15])
    end, 10)
    return input
  end
)
