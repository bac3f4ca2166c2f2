-- Export rules for recurrent layers.
local ops = require("shears.core").ops
local quantized_weights = require "shears.onnx.quantized_weights"
local to_onnx = require("shears.onnx.gate_order").permute_to_onnx

---@type table<string, shears.onnx.Rule>
local rules = {}

---Emits the input W or R of a recurrent node, with its gates in ONNX order. Returns nil if it is not constant.
---@param e shears.onnx.Emitter
---@param kind string
---@param directions table[] the arguments of each direction
---@param key string
---@return string?
local function emit_matrix(e, kind, directions, key)
  local first = directions[1][key]
  local label, shape = first.label or "weight", { #directions, table.unpack(first.shape) }
  ---@param get_rows fun(matrix: shears.onnx.Operand): shears.Tensor?
  local function concatenate(get_rows)
    local parts = {}
    for index, args in ipairs(directions) do
      local rows = get_rows(args[key])
      if not rows then
        return nil
      end
      parts[index] = to_onnx(kind, rows)
    end
    return ops.cat(parts)
  end
  local weight = concatenate(function(matrix)
    local quantized = matrix.quantized
    return matrix.constant and matrix.constant:float()
      or quantized
        and ops.dequantize_linear(quantized.values, quantized.scale, quantized.zero_point, quantized.dim)
  end)
  if not weight then
    return nil
  end
  local properties = { block_size = 0, has_zero_point = true } --[[@as any]]
  local grid = quantized_weights.map_grid(properties, function(field)
    return concatenate(function(matrix)
      local quantized = matrix.quantized
      quantized = quantized and not quantized.block_size and quantized or { scale = ops.full({}, 0.0) }
      local values = field == "scale" and quantized.scale or quantized.scale * (quantized.zero_point or 0)
      return (quantized.dim == 1 and values:unsqueeze(2) or values):expand(matrix.shape)
    end):reshape(shape)
  end)
  grid.dtype = first.quantized and first.quantized.values.dtype
  local quantized = quantized_weights.encode(weight:reshape(shape), grid)
  return quantized and e:add_quantized(first, quantized, label)
    or e:add_constant(weight:reshape(shape), label)
end

---Emits the inputs W, R and B of a recurrent node. Returns nil if one is not constant.
---@param e shears.onnx.Emitter
---@param kind string
---@param directions table[]
---@return string[]?
local function emit_weights(e, kind, directions)
  local names =
    { emit_matrix(e, kind, directions, "weight_ih"), emit_matrix(e, kind, directions, "weight_hh") }
  local biases = {}
  for _, args in ipairs(directions) do
    for index, key in ipairs { "bias_ih", "bias_hh" } do
      local bias = not args[key] and ops.full({ args.weight_hh.shape[1] }, 0.0) or args[key].constant
      if not (bias and names[index]) then
        return nil
      end
      biases[#biases + 1] = to_onnx(kind, bias:float())
    end
  end
  names[3] = e:add_constant(ops.cat(biases):reshape(#directions, -1), (directions[1].bias_ih or {}).label)
  return names
end

---Emits one node for one or two directions.
---@param e shears.onnx.Emitter
---@param kind string
---@param directions table[] the arguments of each
---@return string[][]? results the names of the results of each direction
local function emit_node(e, kind, directions)
  local first = directions[1]
  local weights = not first.weight_hr and emit_weights(e, kind, directions)
  if not weights then
    return nil
  end
  local function emit_state(key)
    local parts = {}
    for index, args in ipairs(directions) do
      parts[index] = args[key] and e:add("Unsqueeze", { e:as_float(args[key]), e:as_ints { 0 } })
    end
    return parts[2] and e:add("Concat", parts, { axis = 0 }) or parts[1]
  end
  local lengths = first.lengths and e:as(first.lengths, "int32")
  local inputs = { e:as_float(first.input), weights[1], weights[2], weights[3], lengths or "" }
  inputs[6], inputs[7] = emit_state "hidden" or "", emit_state "cell"
  local outputs = {
    e:add(kind, inputs, {
      hidden_size = first.weight_hh.shape[2],
      direction = directions[2] and "bidirectional" or first.reverse and "reverse" or nil,
      linear_before_reset = first.linear_before_reset,
      activations = first.nonlinearity == "relu" and { "Relu", directions[2] and "Relu" } or nil,
    }, kind == "LSTM" and 3 or 2),
  }
  local results = {}
  for direction, args in ipairs(directions) do
    results[direction] = {}
    for index, output in ipairs(outputs) do
      local axis = index == 1 and 1 or 0
      local part = directions[2] and e:slice(output, axis + 1, direction - 1, direction) or output
      local name = e:add("Squeeze", { part, e:as_ints { axis } })
      local initial = index == 2 and args.hidden or index == 3 and args.cell
      if initial and lengths then -- for an empty sequence, ONNX returns zeros and shears the initial state
        local is_empty = e:add("Equal", { e:reshape(lengths, { -1, 1 }), e:as(0, "int32") })
        name = e:add("Where", { is_empty, e:as_float(initial), name })
      end
      results[direction][index] = name
    end
  end
  return results
end

---Returns a text that is equal for two directions that can share a node.
---@param kind string
---@param args table
---@return string
local function describe_direction(kind, args)
  local parts = { kind, args.input.name, args.weight_hh.shape[2], tostring(args.lengths) }
  for _, key in ipairs { "linear_before_reset", "nonlinearity" } do
    parts[#parts + 1] = tostring(args[key])
  end
  return ("%s %s %s"):format(table.concat(parts, " "), args.hidden ~= nil, args.cell ~= nil)
end

-- A trace has an operator for each direction. A reverse one that follows the forward one of the same input is
-- emitted with it as one bidirectional node, which makes the forward node dead code.
for _, kind in ipairs { "LSTM", "GRU", "RNN" } do
  rules[kind:lower()] = function(e, args, ...)
    e:as_float(args.input) -- names it
    local forward, description = e.forward_recurrence or {}, describe_direction(kind, args)
    local is_pair = args.reverse and forward.description == description
    local results = emit_node(e, kind, is_pair and { forward.args, args } or { args })
    if not results then
      return nil, "proj_size, and weights that depend on the input, are not supported"
    end
    for index, operand in ipairs(is_pair and forward.results or {}) do
      operand.name = results[1][index]
    end
    e.forward_recurrence = not args.reverse and { args = args, results = { ... }, description = description }
      or nil
    return results[#results]
  end
end

return rules
