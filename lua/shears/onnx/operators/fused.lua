-- ONNX Runtime's fused operators, and the standard ones that are a layer plus other work. A node with weights
-- expands to standard nodes; one without runs as it is, and so is exported as it came.
local Expansion = require "shears.onnx.expansion"
local arrays = require "shears.base.arrays"
local common = require "shears.onnx.operators.common"
local conv_pool = require "shears.onnx.operators.conv_pool"
local core = require "shears.core"
local fail = require("shears.base.errors").fail
local matmul = require "shears.onnx.operators.matmul"

local ops, select_attributes = core.ops, Expansion.select_attributes

---@type table<string, shears.onnx.Definition>
local M = {}

local CLIP_INPUT_OPSET = 11 -- Clip takes its bounds as inputs from this opset on

---The attributes of each activation that can be fused, in the order of `activation_params`.
local ACTIVATIONS = {
  Clip = { "min", "max" },
  Elu = { "alpha" },
  HardSigmoid = { "alpha", "beta" },
  HardSwish = {},
  LeakyRelu = { "alpha" },
  Relu = {},
  Selu = { "alpha", "gamma" },
  Sigmoid = {},
  Softplus = {},
  Softsign = {},
  Tanh = {},
  ThresholdedRelu = { "alpha" },
}

---@param e shears.onnx.Expansion
---@param a table
---@param x shears.onnx.Term
---@param weight any gives the dtype, if it is a constant
---@return shears.onnx.Term
local function add_activation(e, a, x, weight)
  if (a.activation or "") == "" then
    return x
  end
  local names = ACTIVATIONS[a.activation] or fail("the activation %q is not supported", a.activation)
  local inputs, values = { x }, {}
  for index, name in ipairs(names) do
    local value = (a.activation_params or {})[index] or a["activation_" .. name]
    if value and a.activation == "Clip" and e.opset >= CLIP_INPUT_OPSET then
      inputs[index + 1] = ops.full({}, value, core.is_tensor(weight) and weight.dtype or "float32")
    else
      values[name] = value
    end
  end
  return (e:add(a.activation, inputs, values))
end

local ACTIVATION = { "activation", "string?" }

M["com.microsoft.FusedConv"] = {
  inputs = { 2, 4 },
  attributes = arrays.extend(
    { ACTIVATION, { "activation_params", "array?", field = "floats" } },
    assert(conv_pool.Conv.attributes)
  ),
  expand = function(e, a, x, weight, bias, addend)
    local y = e:add("Conv", { x, weight, bias }, select_attributes(a, common.CONV_ATTRIBUTES))
    return { add_activation(e, a, e:add_sum(y, addend), weight) }
  end,
}

M["com.microsoft.FusedGemm"] = {
  inputs = { 2, 3 },
  attributes = arrays.extend({
    ACTIVATION,
    { "activation_alpha", "number?" },
    { "activation_beta", "number?" },
    { "activation_gamma", "number?" },
  }, assert(matmul.Gemm.attributes)),
  expand = function(e, a, x, weight, bias)
    local values = { alpha = a.alpha + 0.0, beta = a.beta + 0.0, transA = a.transA, transB = a.transB }
    return { add_activation(e, a, e:add("Gemm", { x, weight, bias }, values), weight) }
  end,
}

---@param x shears.Tensor
---@param moves_batch integer nonzero if dimension 1 goes after the batch dimensions
---@param is_transposed integer
---@return shears.Tensor
local function arrange_operand(x, moves_batch, is_transposed)
  x = moves_batch ~= 0 and x:movedim(1, -2) or x
  return is_transposed ~= 0 and x:dim() > 1 and x.mT or x
end

M["com.microsoft.FusedMatMul"] = {
  inputs = { 2, 2 },
  attributes = {
    { "alpha", "number", 1 },
    { "transA", "count", 0 },
    { "transB", "count", 0 },
    { "transBatchA", "count", 0 },
    { "transBatchB", "count", 0 },
  },
  expand = function(e, a, left, right)
    if not (core.is_tensor(right) and right:dim() == 2) then
      return nil
    elseif a.transA ~= 0 then
      left = e:add("Einsum", { left }, { equation = "...ij->...ji" })
    end
    local weight = a.transB ~= 0 and e:add("Transpose", { right }) or right
    return { e:add_scaled(e:add("MatMul", { left, weight }), a.alpha, right) }
  end,
  run = function(a, left, right)
    left, right =
      arrange_operand(left, a.transBatchA, a.transA), arrange_operand(right, a.transBatchB, a.transB)
    return left:matmul(right) * a.alpha
  end,
}

for name, approximation in pairs { BiasGelu = "none", FastGelu = "tanh" } do
  M["com.microsoft." .. name] = {
    inputs = { 1, 2 },
    is_elementwise = true,
    -- A separate Add becomes the bias of the preceding layer.
    expand = function(e, _, x, bias)
      local activation = name == "BiasGelu" and "com.microsoft.Gelu" or "com.microsoft.FastGelu"
      return bias and { e:add(activation, { e:add_sum(x, bias) }) }
    end,
    run = function(_, x)
      return ops.gelu(x, approximation)
    end,
  }
end

M["com.microsoft.Gelu"] = {
  inputs = { 1, 1 },
  is_elementwise = true,
  run = function(_, x)
    return ops.gelu(x)
  end,
}

M["com.microsoft.QuickGelu"] = {
  inputs = { 1, 1 },
  attributes = { { "alpha", "number", 1.702 } },
  is_elementwise = true,
  run = function(a, x)
    return a.alpha == 1 and ops.silu(x) or x * (x * a.alpha):sigmoid()
  end,
}

-- ONNX Runtime accepts both normalizations in every opset.
local EPSILON = { "epsilon", "nonnegative", 1e-12 }

for _, op_type in ipairs { "LayerNormalization", "SimplifiedLayerNormalization" } do
  local has_shift = op_type == "LayerNormalization"
  M["com.microsoft.Skip" .. op_type] = {
    inputs = { 3, has_shift and 5 or 4 },
    outputs = 4,
    attributes = { EPSILON },
    expand = function(e, a, x, skip, scale, shift, bias)
      if not has_shift then
        shift, bias = nil, shift
      end
      local sum = e:add_sum(e:add_sum(x, bias), skip)
      return { e:add(op_type, { sum, scale, shift }, { epsilon = a.epsilon }), [4] = sum }
    end,
  }
end

M["com.microsoft.EmbedLayerNormalization"] = {
  inputs = { 1, 9 },
  outputs = 3,
  attributes = { EPSILON, { "mask_index_type", "count?" } },
  expand = function(e, a, ...)
    local ids, segment_ids, words, positions, segments, scale, shift, mask, position_ids = ...
    local zero, one = common.to_int64(0), common.to_int64(1)
    local shape = e:add("Shape", { ids })
    position_ids = position_ids or e:add("Range", { zero, e:add("Gather", { shape, one }), one })
    local sum = e:add_sum(e:add("Gather", { words, ids }), e:add("Gather", { positions, position_ids }))
    sum = e:add_sum(sum, segment_ids and e:add("Gather", { segments, segment_ids }))
    local lengths
    if mask then
      lengths = e:add_with_list("ReduceSum", mask, "axes", { 1 }, { keepdims = 0 })
    elseif a.last_used > 1 then
      local batch_size = e:add("Gather", { shape, common.to_int64 { 0 } })
      lengths = e:add("Expand", { ops.full({}, 0, "int32"), batch_size })
    end
    return { e:add("LayerNormalization", { sum, scale, shift }, { epsilon = a.epsilon }), lengths, sum }
  end,
  prepare = function(a, node)
    a.last_used = node.last_used
  end,
}

M.CausalConvWithState = {
  inputs = { 2, 4 },
  outputs = 2,
  attributes = { { "activation", { "none", "silu", "swish" }, "none" }, { "dilation", "size", 1 } },
  expand = function(e, a, x, weight, bias, state)
    if not (core.is_tensor(weight) and weight:dim() == 3) then
      fail "expected a constant weight of 3 dimensions"
    end
    local history, to_int64 = (weight.shape[3] - 1) * a.dilation, common.to_int64
    local padded = state and e:add("Concat", { state, x }, { axis = 2 })
      or e:add("Pad", { x, to_int64 { 0, 0, history, 0, 0, 0 } })
    -- One more step, which is dropped again, lets an input of no steps fit the kernel.
    local values = { group = #weight, dilations = { a.dilation }, pads = { 0, 1 } }
    local y = e:add("Conv", { padded, weight, bias }, values)
    y = e:add("Slice", { y, to_int64 { 0 }, to_int64 { -1 }, to_int64 { 2 } })
    local start, stop = to_int64 { -history }, to_int64 { history > 0 and math.maxinteger or 0 }
    return {
      a.activation == "none" and y or e:add("Swish", { y }),
      (e:add("Slice", { padded, start, stop, to_int64 { 2 } })),
    }
  end,
}

return M
