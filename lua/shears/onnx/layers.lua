-- Rules that convert the weight inputs of ONNX operators to shears layers, and back.
local common = require "shears.onnx.operators.common"
local core = require "shears.core"
local gate_order = require "shears.onnx.gate_order"
local is_fourier_basis = require "shears.onnx.fourier_basis"
local nn = require "shears.nn"

---The layer created for a node.
---@class shears.onnx.Extraction
---@field layer shears.Module with default initialization
---@field arrange fun(inputs: table): table<string, shears.Tensor> the values by slot name; linear in `inputs`
---@field inputs integer[] the positions of the inputs that it replaces; it is passed at the first

---@class shears.onnx.LayerRule
---@field extract fun(a: table, inputs: table, rank: integer): shears.onnx.Extraction? may modify `a`
---@field restore fun(a: table, layer: shears.Module): table[] `{name, tensor, slot name?}` by input position

---@type table<string, shears.onnx.LayerRule>
local rules = {}

---@param input any
---@param rank integer?
---@return boolean
local function is_weight(input, rank)
  return core.is_tensor(input)
    and input:is_floating_point()
    and input:numel() > 0
    and input:dim() == (rank or input:dim())
end

---@param weight shears.Tensor
---@param layer shears.Module
---@return table
local function to_inputs(weight, layer)
  return { [2] = { "weight", weight }, [3] = { "bias", layer.bias } }
end

---@param inputs table
---@return table<string, shears.Tensor>
local function arrange_unchanged(inputs)
  return { weight = inputs[2], bias = inputs[3], running_mean = inputs[4], running_var = inputs[5] }
end

---@param inputs table
---@return table<string, shears.Tensor>
local function arrange_first(inputs)
  return { weight = inputs[1] }
end

---@param inputs table
---@param positions integer[]
---@param arrange fun(inputs: table): table<string, shears.Tensor> the weight is [outputs, inputs]
---@return shears.onnx.Extraction?
local function extract_linear(inputs, positions, arrange)
  local values = arrange(inputs)
  if is_fourier_basis(values.weight) then
    return nil
  end
  local layer = nn.Linear(values.weight.shape[2], values.weight.shape[1], values.bias ~= nil)
  return { layer = layer, arrange = arrange, inputs = positions }
end

rules.Gemm = {
  extract = function(a, inputs)
    local addend, alpha, beta = inputs[3], a.alpha, a.beta
    if not is_weight(inputs[2], 2) then
      return nil
    end
    local is_bias = is_weight(addend) and addend:numel() == (addend.shape[-1] or 1)
    a.alpha, a.beta = 1.0, is_bias and 1.0 or beta
    return extract_linear(inputs, { 2, is_bias and 3 or nil }, function(values)
      local weight = a.transB ~= 0 and values[2] or values[2]:t()
      local bias = is_bias and (values[3]:flatten() * beta):expand(#weight) or nil
      return { weight = alpha == 1 and weight or weight * alpha, bias = bias }
    end)
  end,
  restore = function(a, layer)
    return to_inputs(a.transB ~= 0 and layer.weight or layer.weight:t(), layer)
  end,
}

-- A bias from a following Add is passed as the third input.
rules.MatMul = {
  extract = function(a, inputs)
    a.weight_is_first = not is_weight(inputs[2], 2)
    if a.weight_is_first then
      return is_weight(inputs[1], 2) and extract_linear(inputs, { 1 }, arrange_first) or nil
    end
    return extract_linear(inputs, { 2, 3 }, function(values)
      return { weight = values[2]:t(), bias = values[3] }
    end)
  end,
  restore = function(a, layer)
    if a.weight_is_first then
      return { { "weight", layer.weight } }
    end
    return to_inputs(layer.weight:t(), layer)
  end,
}

---@param a table
---@param inputs table
---@param is_transposed boolean
---@return shears.onnx.Extraction?
local function extract_convolution(a, inputs, is_transposed)
  local weight, bias = inputs[2], inputs[3]
  local rank = is_weight(weight) and weight:dim() - 2 or 0
  local is_supported = rank >= 1 and rank <= 3 and (not bias or is_weight(bias, 1))
  if not is_supported or (weight.shape[2] == 1 and is_fourier_basis(weight:flatten(2))) then
    return nil
  end
  common.check_window_rank(a, rank)
  local kernel, rows, columns = { table.unpack(weight.shape, 3) }, weight.shape[1], weight.shape[2] * a.group
  local options = { stride = a.strides, dilation = a.dilations, groups = a.group, bias = bias ~= nil }
  options.output_padding = a.output_padding
  local layer = is_transposed and nn[("ConvTranspose%dd"):format(rank)](rows, columns, kernel, options)
    or nn[("Conv%dd"):format(rank)](columns, rows, kernel, options)

  local pads = not (a.is_same or a.output_shape) and a.pads or nil ---@type integer[]?
  a.pads_by_size = a.is_same and math.max(table.unpack(layer.stride)) > 1
  if a.is_same and not (a.pads_by_size or is_transposed) then
    local totals = {}
    for axis, size in ipairs(kernel) do
      totals[axis] = (size - 1) * layer.dilation[axis]
    end
    pads = common.split_padding(a, totals)
  end
  if pads then
    local is_symmetric = table.concat(pads, ",", 1, rank) == table.concat(pads, ",", rank + 1)
    layer.padding = { table.unpack(pads, 1, is_symmetric and rank or 2 * rank) }
  end
  return { layer = layer, arrange = arrange_unchanged, inputs = { 2, 3 } }
end

for name, is_transposed in pairs { Conv = false, ConvTranspose = true } do
  rules[name] = {
    extract = function(a, inputs)
      return extract_convolution(a, inputs, is_transposed)
    end,
    restore = function(a, layer)
      a.group, a.kernel_shape = layer.groups, { table.unpack(layer.weight.shape, 3) }
      return to_inputs(layer.weight, layer)
    end,
  }
end

rules.BatchNormalization = {
  extract = function(a, inputs, rank)
    for position = 2, 5 do
      if not is_weight(inputs[position], 1) then
        return nil
      end
    end
    local layer = nn[("BatchNorm%dd"):format(rank)](#inputs[2], a.epsilon, 1 - a.momentum)
    return { layer = layer, arrange = arrange_unchanged, inputs = { 2, 3, 4, 5 } }
  end,
  restore = function(_, layer)
    local inputs = to_inputs(layer.weight, layer)
    inputs[4], inputs[5] = { "running_mean", layer.running_mean }, { "running_var", layer.running_var }
    return inputs
  end,
}

---Defines the rule of a normalization with a weight and an optional bias of the same shape.
---@param create fun(a: table, weight: shears.Tensor, has_bias: boolean, rank: integer): shears.Module
---@return shears.onnx.LayerRule
local function define_normalization(create)
  return {
    extract = function(a, inputs, rank)
      local weight, bias = inputs[2], inputs[3]
      local is_valid = is_weight(weight) and weight:dim() > 0
      if not is_valid or (bias and not (is_weight(bias) and bias.shape == weight.shape)) then
        return nil
      end
      local layer = create(a, weight, bias ~= nil, rank)
      return { layer = layer, arrange = arrange_unchanged, inputs = { 2, 3 } }
    end,
    restore = function(a, layer)
      a.num_groups = layer.num_groups
      return to_inputs(layer.weight, layer)
    end,
  }
end

rules.InstanceNormalization = define_normalization(function(a, weight, _, rank)
  return nn[("InstanceNorm%dd"):format(rank)](#weight, a.epsilon, { affine = true })
end)

rules.GroupNormalization = define_normalization(function(a, weight)
  return nn.GroupNorm(a.num_groups, #weight, a.epsilon)
end)

rules.LayerNormalization = define_normalization(function(a, weight, has_bias)
  return nn.LayerNorm(core.get_shape(weight), a.epsilon, { bias = has_bias })
end)

rules.RMSNormalization = define_normalization(function(a, weight)
  return nn.RMSNorm(core.get_shape(weight), a.epsilon)
end)

rules.SimplifiedLayerNormalization = rules.RMSNormalization

rules.Gather = {
  extract = function(a, inputs)
    local weight = inputs[1]
    if a.axis ~= 0 or not is_weight(weight, 2) then
      return nil
    end
    return { layer = nn.Embedding(table.unpack(weight.shape)), arrange = arrange_first, inputs = { 1 } }
  end,
  restore = function(_, layer)
    return { { "weight", layer.weight } }
  end,
}

local RECURRENT = {
  extract = function(a, inputs)
    local weight, recurrent_weight, bias = inputs[2], inputs[3], inputs[4]
    if not (is_weight(weight, 3) and is_weight(recurrent_weight, 3)) or (bias and not is_weight(bias, 2)) then
      return nil
    end
    local layer = nn[a.kind](weight.shape[3], recurrent_weight.shape[3], {
      bias = bias ~= nil,
      bidirectional = a.directions == 2,
      reverse = a.direction == "reverse",
      nonlinearity = a.nonlinearity,
      linear_before_reset = a.linear_before_reset and a.linear_before_reset ~= 0,
    })
    local function arrange(weights)
      local values = {}
      for direction, cell in ipairs(gate_order.from_onnx(a, weights[2], weights[3], weights[4])) do
        for key, tensor in pairs(cell) do
          values[key .. (gate_order.SUFFIXES[direction] or "")] = tensor
        end
      end
      return values
    end
    return { layer = layer, arrange = arrange, inputs = { 2, 3, 4 } }
  end,
  restore = function(a, layer)
    local weight, recurrent_weight, bias = gate_order.to_onnx(a.kind, gate_order.from_layer(layer))
    a.hidden_size = recurrent_weight.shape[3]
    return {
      [2] = { "W", weight, "weight_ih_l0" },
      [3] = { "R", recurrent_weight, "weight_hh_l0" },
      [4] = { "B", bias, "bias_ih_l0" },
    }
  end,
}
rules.LSTM, rules.GRU, rules.RNN = RECURRENT, RECURRENT, RECURRENT

---Returns `addend`, the constant operand of an Add, as a bias of the preceding node, or nil if it cannot be
---one.
---@param op_type string of the preceding node
---@param a table the node's attributes
---@param inputs table its inputs
---@param addend any
---@return shears.Tensor?
local function to_bias(op_type, a, inputs, addend)
  local weight = inputs[2]
  if inputs[3] or not is_weight(weight) or not is_weight(addend) or weight:dim() < 2 then
    return nil
  elseif op_type == "MatMul" or (op_type == "Gemm" and a.beta == 1) then
    local outputs = weight.shape[(a.transB or 0) ~= 0 and 1 or 2]
    return weight:dim() == 2 and addend:dim() == 1 and #addend == outputs and addend or nil
  elseif op_type ~= "Conv" then
    return nil
  end
  local per_channel = { #weight, table.unpack(common.fill_array(weight:dim() - 2, 1)) }
  local is_per_channel = addend.shape == per_channel or addend.shape == { 1, table.unpack(per_channel) }
  return is_per_channel and addend:flatten() or nil
end

return { rules = rules, to_bias = to_bias }
