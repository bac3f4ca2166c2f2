-- Translates a trace of operators into ONNX nodes, with constant folding.
-- ONNX has no in-place operators. A write assigns its tensor a new name, and propagates through each view to
-- the base tensor. The other views of that base are recomputed when they are next read.
local core = require "shears.core"
local data_movement = require "shears.onnx.export.data_movement"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local quantized_weights = require "shears.onnx.quantized_weights"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

---Returns the result's name or an array of names (empty if it set `quantized`), and its dtype if a cast is
---still needed; or nil and a reason. `args` has defaults filled in, operands for tensors, and positive
---dimensions. The operands of the results follow.
---@alias shears.onnx.Rule fun(e: shears.onnx.Emitter, args: table, ...: shears.onnx.Operand): any, string?

---@type table<string, shears.onnx.Rule>
local RULES = maps.union {
  require "shears.onnx.export.arithmetic",
  data_movement.rules,
  require "shears.onnx.export.quantization",
  require "shears.onnx.export.conv_pool",
  (require "shears.onnx.export.recurrent"),
}

---The operators whose rules accept symbolic sizes in arguments other than operands.
local TAKES_SIZES = maps.word_set "reshape view unflatten expand full arange narrow slice select argtopk"

---The operators that are exported in float32 also for a float64 result, since ONNX Runtime has no float64 kernel.
local LACKS_FLOAT64 =
  maps.word_set "acos asin atan atan2 erf gelu elu selu softplus mish logsigmoid hardsigmoid hardswish"

---@class shears.onnx.Operand
---@field node shears.graph.Node? the view operator that produces it
---@field parent shears.onnx.Operand? the input of that operator
---@field base shears.onnx.Operand the root of the `parent` chain, or itself
---@field version integer the number of writes to `base` that it reflects
---@field is_local boolean? created during the call, and therefore writable

---@class shears.onnx.Translation
---@field emitter shears.onnx.Emitter
---@field recorder shears.Recorder
---@field sizes table<shears.graph.Value, (integer|shears.graph.Size)[]> the symbolic sizes of each value
---@field operands table<shears.Tensor, shears.onnx.Operand> by the recorded tensor
---@field failures table the distinct messages, as an array and as a set
local Translation = {}
Translation.__index = Translation

---@param emitter shears.onnx.Emitter
---@param recorder shears.Recorder
---@param sizes table
---@return shears.onnx.Translation
function Translation.new(emitter, recorder, sizes)
  local self = { emitter = emitter, recorder = recorder, sizes = sizes, operands = {}, failures = {} }
  return setmetatable(self, Translation)
end

---@param value shears.graph.Value|shears.Tensor
---@return shears.onnx.Operand
function Translation:get_operand(value)
  local tensor = self.recorder.tensors[value] or value
  if not self.operands[tensor] then
    local operand = { dtype = value.dtype, shape = { table.unpack(value.shape) }, version = 0 }
    operand.sizes, operand.base = self.sizes[value] or operand.shape, operand
    operand.constant = core.is_tensor(value) and value or nil
    self.operands[tensor] = operand
  end
  return self.operands[tensor]
end

---@param node shears.graph.Node
---@param reason string
function Translation:reject(node, reason)
  local text = ("%s%s"):format(node.where or "", reason)
  if not self.failures[text] then
    self.failures[#self.failures + 1], self.failures[text] = text, true
  end
end

---Returns the operand of `value`, recomputed if it is a stale view.
---@param value shears.graph.Value|shears.Tensor
---@return shears.onnx.Operand
function Translation:read(value)
  local operand = self:get_operand(value)
  if operand.node and operand.version ~= operand.base.version then
    self:compute(operand.node, { operand })
    operand.version = operand.base.version
  end
  return operand
end

---@param node shears.graph.Node
---@return table args in the form that rules take
---@return table? constants the arguments by name, if all are known
---@return string? dynamic the name of a symbolic argument that the rule does not support
function Translation:get_arguments(node)
  local op, args, constants, dynamic = run.get_operator(node.name), {}, {}, nil
  local is_constant, rank = not op.random and op.name ~= "dequantize_linear", nil
  for _, parameter in ipairs(op.parameters) do
    local name, kind, value = parameter.name, parameter.kind, node.arguments[parameter.name]
    if value == nil then
      value = parameter.default
    elseif (kind == "dims" or kind == "integers") and not symbols.get_children(value) then
      value = { value }
    end
    args[name] = symbols.map_leaves(value, function(leaf)
      if symbols.is_value(leaf) or core.is_tensor(leaf) then
        local operand = self:read(leaf)
        is_constant, rank = is_constant and operand.constant ~= nil, rank or math.max(#operand.shape, 1)
        return operand
      elseif symbols.is_term(leaf) then
        is_constant = false
        dynamic = dynamic or not (kind == "operand" or TAKES_SIZES[op.name]) and name or nil
      elseif type(leaf) == "number" and (kind == "dim" or kind == "dims") then
        return math.tointeger(leaf < 0 and rank + 1 + leaf or leaf)
      elseif type(leaf) == "number" and kind ~= "number" and kind ~= "operand" then
        return math.tointeger(leaf)
      end
      return leaf
    end)
    constants[name] = symbols.map_leaves(node.arguments[name], function(leaf)
      return symbols.is_value(leaf) and self:get_operand(leaf).constant or leaf
    end)
  end
  return args, is_constant and constants or nil, dynamic
end

---@param operand shears.onnx.Operand
---@return boolean
local function is_always_empty(operand)
  local is_empty = false
  for _, size in ipairs(operand.sizes) do
    if type(size) ~= "number" then
      return false
    end
    is_empty = is_empty or size == 0
  end
  return is_empty
end

---Assigns the results of the out-of-place form of `node` to `operands`.
---@param node shears.graph.Node
---@param operands shears.onnx.Operand[]
function Translation:compute(node, operands)
  local name = run.get_operator(node.name).name
  local args, constants, dynamic = self:get_arguments(node)
  if constants then
    local value = run.order_arguments(name, constants)
    for index, result in ipairs { core.ops[name](table.unpack(value, 1, value.n)) } do
      operands[index].constant, operands[index].name = result:to(operands[index].dtype), nil
      operands[index].label = name == "quantize_linear" and args.input.label or nil
    end
    return
  end
  if RULES[name] and #operands == 1 and is_always_empty(operands[1]) then
    operands[1].constant, operands[1].name = core.ops.full(operands[1].shape, 0, operands[1].dtype), nil
    return
  end
  ---@type any, string?
  local names, detail = nil, dynamic and dynamic .. " depends on the batch size" or "no ONNX export rule"
  if RULES[name] and not dynamic then
    self.emitter.float_dtype = operands[1].dtype == "float64" and not LACKS_FLOAT64[name] and "float64"
      or "float32"
    names, detail = RULES[name](self.emitter, args, table.unpack(operands))
  end
  if not names then
    self:reject(node, ("%s: %s"):format(name, detail))
  end
  for index, operand in ipairs(operands) do
    local result = (type(names) == "table" and names or { names })[index]
    operand.constant, operand.name =
      nil, not names and "?" or result and self.emitter:cast(result, detail or operand.dtype, operand.dtype)
  end
end

---@param node shears.graph.Node
---@param target shears.onnx.Operand
function Translation:write(node, target)
  if not target.base.is_local then
    local reason = " writes to a tensor that outlives the call; pass it in and return it"
    return self:reject(node, node.name .. reason)
  end
  self:compute(node, { target })
  target.quantized, target.scale, self.emitter.forward_recurrence = nil, nil, nil
  local operand = target
  while operand.parent do
    local write_back = data_movement.write_backs[operand.node.name]
    local name = write_back
      and write_back(self.emitter, self:get_arguments(operand.node), self.emitter:as(operand))
    if not name then
      return self:reject(node, ("%s: cannot export a write through %s"):format(node.name, operand.node.name))
    end
    operand = operand.parent --[[@as shears.onnx.Operand]]
    operand.name, operand.constant = name, nil
  end
  operand.version = operand.version + 1
end

---@param node shears.graph.Node
function Translation:translate_operator(node)
  local op, operands = run.get_operator(node.name), {}
  local first = node.arguments[op.parameters[1].name]
  for index, value in ipairs(node.results) do
    operands[index] = self:get_operand(value)
  end
  if node.name ~= op.name then
    return self:write(node, operands[1])
  end
  local source, result = self.recorder.tensors[first] or first, self.recorder.tensors[node.results[1]]
  if rawequal(source, result) then
    return
  end
  self:compute(node, operands)
  for _, operand in ipairs(operands) do
    operand.is_local = true
  end
  if core.is_tensor(source) and core.get_layout(source) == core.get_layout(result) then
    local view, parent = operands[1], self:get_operand(first)
    view.node, view.parent, view.base, view.version = node, parent, parent.base, parent.base.version
  end
end

---@param node shears.graph.Node
function Translation:translate_node(node)
  if node.kind == "operator" then
    self:translate_operator(node)
  elseif node.kind == "slot" then
    local operand = self:get_operand(node.results[1])
    local slot = members.get(node.module:find(self.recorder.root), node.key)
    local weight = self.recorder.tensors[node.results[1]]
    operand.label = operand.label or paths.join(node.module.path, node.key)
    operand.quantized = operand.quantized
      or quantized_weights.encode(weight, quantized_weights.get_grid(slot))
    operand.constant = weight
  elseif node.varies then
    self:reject(node, "Lua reads a value that depends on the input; use tensor operators such as sh.where")
  end
end

---Translates all nodes, or raises an error that lists the unsupported ones.
---@param path string
function Translation:run(path)
  for _, node in ipairs(self.recorder.graph.nodes) do
    self:translate_node(node)
  end
  if self.failures[1] then
    errors.fail("%s: cannot export the model:\n  %s", path, table.concat(self.failures, "\n  "))
  end
end

return Translation
