-- Lowers operator calls to a program, by executing each one on real tensors. An input-dependent storage is
-- bound to a buffer, of which a tensor's offset and strides define a view. So view operators need no rules,
-- writes are visible through every alias, and all other tensors are folded constants.
local Program = require "shears.compile.program"
local WeightScales = require "shears.compile.weight_scales"
local core = require "shears.core"
local errors = require "shears.base.errors"
local integer_checks = require "shears.compile.integer_checks"
local rules = require "shears.compile.rules"
local run = require "shears.graph.run"
local unsupported_operators = require "shears.compile.unsupported_operators"
local view = require "shears.compile.view"

---@class shears.compile.Lowering
---@field program shears.compile.Program
---@field buffers table<userdata, shears.compile.View> by storage: a dense view of all its elements
---@field writable table<userdata, shears.Tensor> the storages that the trace created; keeps them alive
---@field names table<userdata, string> of the model's tensors, by storage
---@field constants table<shears.Tensor, shears.compile.View>
---@field weights table<string, shears.compile.View> named constants, by name, shape and sum
---@field scales shears.compile.WeightScales
local Lowering = {}
Lowering.__index = Lowering

---@return shears.compile.Lowering
function Lowering.new()
  local self =
    { program = Program.new(), buffers = {}, writable = {}, names = {}, constants = {}, weights = {} }
  self.scales = WeightScales.new()
  return setmetatable(self, Lowering)
end

---@param tensor shears.Tensor
function Lowering:mark_writable(tensor)
  self.writable[core.get_layout(tensor)] = tensor
end

---@param tensor shears.Tensor
---@param name string
function Lowering:set_name(tensor, name)
  self.names[core.get_layout(tensor)] = name
end

---Binds the whole storage of `tensor` to the elements of `source`.
---@param tensor shears.Tensor
---@param source shears.compile.View
function Lowering:bind(tensor, source)
  if source.buffer.values or not view.is_dense(source) then
    source = self.program:copy(view.allocate(source.shape), source)
  end
  local buffer = source.buffer
  buffer.is_shared, buffer.is_bound = buffer.is_shared or buffer.is_bound or not view.is_whole(source), true
  self.buffers[core.get_layout(tensor)] = source
  self:mark_writable(tensor)
end

---@param value any
---@return boolean
function Lowering:depends_on_input(value)
  if core.is_tensor(value) then
    return self.buffers[core.get_layout(value)] ~= nil
  elseif type(value) ~= "table" then
    return false
  end
  for _, item in pairs(value) do
    if self:depends_on_input(item) then
      return true
    end
  end
  return false
end

---Deduplicates named constants, since an unrolled loop may derive the same weight in every iteration.
---@param tensor shears.Tensor
---@param name string?
---@return shears.compile.View
function Lowering:intern_constant(tensor, name)
  local constant = view.constant(tensor, self.scales.by_tensor[tensor])
  if not name then
    return constant
  end
  local values = assert(constant.buffer.values)
  local key = tostring(values.shape) .. values:sum():item() .. name
  local cached = self.weights[key]
  if not (cached and cached.buffer.values:equal(values)) then
    self.weights[key], constant.buffer.name = constant, name
  end
  return self.weights[key]
end

---@param tensor shears.Tensor
---@return shears.compile.View
function Lowering:read(tensor)
  local storage, _, offset, strides = core.get_layout(tensor)
  local binding = self.buffers[storage]
  if binding then
    local shape = core.get_shape(tensor)
    return { buffer = binding.buffer, offset = binding.offset + offset, shape = shape, strides = strides }
  elseif not self.constants[tensor] then
    self.constants[tensor] = self:intern_constant(tensor, self.names[storage])
  end
  return self.constants[tensor]
end

---@param target shears.Tensor
---@param source shears.compile.View of the same shape
function Lowering:write(target, source)
  local storage, size = core.get_layout(target)
  if target:is_contiguous() and target:numel() == size then
    return self:bind(target, source)
  end
  local binding = self.buffers[storage]
  if not binding or binding.buffer.is_shared then
    local old_values = binding and view.dense(binding.buffer, { size }, binding.offset)
      or view.constant(core.copy_storage(target))
    self:bind(target, self.program:copy(view.allocate { size }, old_values))
  elseif source.buffer == binding.buffer then
    source = self.program:copy(view.allocate(source.shape), source)
  end
  self.program:copy(self:read(target), source).buffer.is_mutated = true
end

---Converts an argument to the form that rules expect.
---@param value any
---@param kind string
---@param rank integer of the first input
---@return any
function Lowering:convert_argument(value, kind, rank)
  if core.is_tensor(value) then
    return self:read(value)
  elseif kind == "operand" and type(value) == "boolean" then
    return value and 1 or 0
  elseif kind == "dim" then
    return math.tointeger(value < 0 and math.max(rank, 1) + 1 + value or value)
  elseif kind ~= "tensors" and kind ~= "dims" and kind ~= "integers" then
    return value
  end
  local items = {}
  for index, item in ipairs(type(value) == "table" and value or { value }) do
    items[index] = self:convert_argument(item, kind == "dims" and "dim" or "item", rank)
  end
  return items
end

---@param operator table
---@param args table<string, any>
---@param results shears.Tensor[]
---@param gain number?
---@return shears.compile.View[]? views of the results, each in its shape
---@return string? reason
function Lowering:apply_rule(operator, args, results, gain)
  local rule, result = rules[operator.lowering] or rules[operator.name], results[1]
  if not rule then
    return nil, unsupported_operators[operator.name]
  elseif results[#results]:numel() == 0 then
    local empty_views = {}
    for index, tensor in ipairs(results) do
      empty_views[index] = view.allocate(tensor.shape)
    end
    return empty_views
  elseif result.dtype:find "float16" then
    return nil, "plans do not compute in " .. result.dtype
  end
  local first = args[operator.parameters[1].name]
  local rank = core.is_tensor(first) and first:dim() or result:dim()
  local rule_args = {}
  for _, parameter in ipairs(operator.parameters) do
    local value = args[parameter.name]
    if value == nil then
      value = parameter.default
    elseif core.is_tensor(value) and value:numel() == 0 then
      return nil, ("its %s is empty"):format(parameter.name)
    end
    if value ~= nil then
      rule_args[parameter.name] = self:convert_argument(value, parameter.kind, rank)
    end
  end
  local call = { operator = operator, tensors = args, result = result, gain = gain }
  local source, reason = rule(self.program, rule_args, call)
  if not source then
    return nil, reason
  end
  local sources = source.buffer and { source } or source
  for index, tensor in ipairs(results) do
    sources[index] = self.program:reshape(sources[index], tensor.shape)
  end
  sources[1], reason = integer_checks.apply(self.program, rule, rule_args, call, sources[1])
  return not reason and sources or nil, reason
end

---@param tensor shears.Tensor
---@param first any the operator's first argument
---@return boolean
local function is_view_of(tensor, first)
  return core.is_tensor(first) and core.get_layout(tensor) == core.get_layout(first)
end

---Executes one operator call, and emits the instructions that reproduce it for other inputs.
---@param name string of the operator, with a trailing underscore for its in-place form
---@param args table<string, any> its arguments by name
---@param where string "file:line: " of the call, or ""
---@param gain number? see `float64_checks.compute_gains`
---@return shears.Tensor[] results
function Lowering:apply(name, args, where, gain)
  local operator = run.get_operator(name)
  local first = args[operator.parameters[1].name]
  local is_inplace = name ~= operator.name
  if is_inplace and not self.writable[core.get_layout(first)] then
    local hint = "pass it in and return it, and name it in `state`"
    errors.fail("compile: %s%s writes to a tensor that outlives the call; %s", where, name, hint)
  end

  local is_constant = not (self:depends_on_input(args) or operator.random)
  local results = { run.operator(is_constant and name or operator.name, args) }
  if is_constant then
    for _, result in ipairs(results) do
      if not is_view_of(result, first) then
        self:mark_writable(result)
        if core.is_tensor(first) and first.shape == result.shape then -- a transformed weight keeps its name
          self:set_name(result, self.names[core.get_layout(first)])
        end
      end
    end
    self.scales:propagate(operator, args, results[1], not is_inplace and is_view_of(results[1], first))
    self.constants = is_inplace and {} or self.constants
    return results
  elseif not is_inplace and is_view_of(results[1], first) then
    return results
  end

  local sources, reason = self:apply_rule(operator, args, results, gain)
  if not sources then
    errors.fail("compile: %scannot compile %s: %s", where, name, reason or "plans do not have this operator")
  elseif is_inplace then
    self:write(first, self.program:cast(sources[1], results[1].dtype, first.dtype))
    return { core.ops.copy_(first, results[1]) }
  end
  for index, result in ipairs(results) do
    self:bind(result, assert(sources)[index])
  end
  return results
end

return Lowering
