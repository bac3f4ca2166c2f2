-- A method of an imported module. Like a graph, it is plain data that is called with the module and the arguments.
--
-- `module(x)` updates the module's buffers, as in PyTorch. `module(x, {state = {h, c}})` leaves them unchanged, and
-- returns their new values after its other results. A plan's state starts at zero, so in that form each value is
-- relative to the one in the file.
local Interpreter = require "shears.torch.interpreter"
local Object = require("shears.base.class").Object
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local errors = require "shears.base.errors"
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local values = require "shears.torch.values"

local NONE, Dict = values.NONE, values.Dict

---@class shears.torch.Forward: shears.Object
---@field program shears.torch.Program
---@field instance shears.torch.Instance
---@field method_name string
---@overload fun(program: shears.torch.Program, instance: shears.torch.Instance, name: string): shears.torch.Forward
local Forward = Object:extend "torch.Forward"

---@param program shears.torch.Program
---@param instance shears.torch.Instance
---@param method_name string
function Forward:init(program, instance, method_name)
  self.program, self.instance, self.method_name = program, instance, method_name
end

---@param value any
---@param copies boolean? of the tensors
---@param depth integer
---@return any
local function from_lua(value, copies, depth)
  if core.is_tensor(value) then
    value = value.dtype:find "float16" and value:float() or value
    return copies and value:clone() or value
  elseif not arguments.is_plain_table(value) then
    return value == nil and NONE or value
  end
  limits.check("the nesting of an argument", depth, limits.MAX_DEPTH)
  local result = arguments.is_array(value) and {} or Dict()
  for index, item in ipairs(value) do
    result[index] = from_lua(item, copies, depth + 1)
  end
  for _, key in ipairs(maps.sorted_keys(value)) do
    result:set(key, from_lua(value[key], copies, depth + 1))
  end
  return result
end

---@param interpreter shears.torch.Interpreter
---@param value any
---@param depth integer
---@return any
local function to_lua(interpreter, value, depth)
  local is_dict = getmetatable(value) == Dict
  if not (is_dict or values.is_list(value)) then
    local resolved = interpreter:resolve(value)
    if getmetatable(value) == values.Member and core.is_tensor(resolved) then
      return resolved:clone() -- the caller may modify it
    end
    return (type(resolved) ~= "table" or nil) and resolved
  end
  limits.check("the nesting of a result", depth, limits.MAX_DEPTH)
  local result = {}
  for key, item in pairs(is_dict and value.items or value) do
    interpreter:count_steps(1)
    result[key] = to_lua(interpreter, item, depth + 1)
  end
  result.type_name = is_dict and result.type_name or nil
  return result
end

---@param module shears.Module
---@return shears.torch.Interpreter
function Forward:create_interpreter(module)
  return Interpreter.new(self.program, module, assert(self.instance.path))
end

---Runs the method, without changing the module.
---@param interpreter shears.torch.Interpreter it may be reused, and then its limits apply to the sum of the calls
---@param args table with their count in `n`
---@param state shears.Tensor[]? replaces the buffers of `program.states`
---@return table results with their count in `n`; the elements of a tuple are separate results
function Forward:run(interpreter, args, state)
  local program, inputs = self.program, {}
  interpreter.depth, interpreter.state = 0, {}
  for index, member in ipairs(state and program.states or {}) do
    local tensor, initial = assert(state)[index], program.initial_values[index]
    interpreter.state[member] = initial
        and (initial.dtype == "bool" and tensor ~ initial or tensor + initial)
      or program.writes_in_place and tensor:clone()
      or tensor
  end
  for _, member in ipairs(program.mutable_members) do
    if interpreter.state[member] == nil and interpreter:find_module(member.owner) then
      interpreter.state[member] = from_lua(interpreter:read_member(member), true, 0)
    end
  end
  for index = 1, args.n do
    inputs[index] = from_lua(args[index], program.writes_in_place, 0)
  end
  interpreter.batch_size = core.is_tensor(inputs[1]) and inputs[1].shape[1] or nil
  local result = interpreter:call_method(self.instance, self.method_name, inputs, {})
  local list = values.is_list(result) and result or { result ~= NONE and result or nil }
  return maps.merge(to_lua(interpreter, list, 0), { n = #list })
end

---@param interpreter shears.torch.Interpreter after a call
local function store_members(interpreter)
  local _ <close> = autograd.no_grad()
  for member, value in pairs(interpreter.state) do
    local module, key = interpreter:find_module(member.owner), member.key
    local old_value, new_value = module[key], interpreter:resolve(value)
    if not (core.is_tensor(old_value) and core.is_tensor(new_value)) then
      module[key] = core.is_tensor(new_value) and new_value:detach():clone() or new_value
    elseif old_value.shape == new_value.shape and old_value.dtype == new_value.dtype then
      old_value:copy_(new_value)
    else
      module:register_buffer(key, new_value:detach():clone())
    end
  end
end

---Raises if a call has changed an attribute that is not state.
---@param interpreter shears.torch.Interpreter after the call
local function check_variables(interpreter)
  for _, member in ipairs(interpreter.program.mutable_members) do
    local old_value = interpreter.state[member] ~= nil and interpreter:read_member(member)
    if not core.is_tensor(old_value) and (interpreter.state[member] or false) ~= old_value then
      local message = "the forward changes the attribute %s, which is not a tensor and so cannot be state; "
        .. "if only the first call does that, call the model once beforehand"
      errors.fail(message, member.key)
    end
  end
end

---@param module shears.Module
---@param ... any
---@return any ...
function Forward:__call(module, ...)
  arguments.check(self.method_name .. ": self", module, "module")
  local args, program, interpreter = table.pack(...), self.program, self:create_interpreter(module)
  local state = program.mutable_members[1] and arguments.is_plain_table(args[args.n]) and args[args.n].state
    or nil
  if state and (not arguments.is_array(state) or #state ~= #program.states) then
    errors.raise_expected("state", ("an array of %d tensors"):format(#program.states), state)
  end
  args.n = state and args.n - 1 or args.n
  local results = self:run(interpreter, args, state)
  if not state then
    store_members(interpreter)
    return table.unpack(results, 1, results.n)
  end
  check_variables(interpreter)
  local new_state = {}
  for index, member in ipairs(program.states) do
    local tensor, initial = interpreter:resolve(interpreter.state[member]), program.initial_values[index]
    new_state[index] = initial and (initial.dtype == "bool" and tensor ~ initial or tensor - initial)
      or tensor
  end
  local outputs = {}
  for index = 1, results.n do
    outputs[#outputs + 1] = results[index]
  end
  return table.unpack(arrays.extend(outputs, new_state))
end

return Forward
