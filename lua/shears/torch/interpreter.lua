-- Runs a TorchScript method on the weights of a module, by calling shears' operators and layers.
--
-- An in-place operator on a tensor that has no views only replaces it for the rest of the call. So a trace sees
-- ordinary dataflow for `out += identity` and `hidden[:] = h`, and gradients can flow through both.
local Evaluator = require "shears.torch.evaluator"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local failures = require "shears.torch.failures"
local layers = require "shears.torch.layers"
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local operators = require "shears.torch.operators"
local run = require "shears.graph.run"
local values = require "shears.torch.values"

local NONE, Member, Dict, is_list = values.NONE, values.Member, values.Dict, values.is_list

---@class shears.torch.Interpreter: shears.torch.Evaluator
---@field module shears.Module
---@field base_path string of `module`, from the root module
---@field state table<shears.torch.Member, any> the current values of the attributes that the program modifies
---@field replacements table<shears.Tensor, shears.Tensor>
---@field is_aliased table<shears.Tensor, boolean>
---@field operator_count integer
---@field batch_size integer? of the first input
local Interpreter = maps.merge({}, Evaluator)
Interpreter.__index = Interpreter

---@param program shears.torch.Program
---@param module shears.Module
---@param base_path string
---@return shears.torch.Interpreter
function Interpreter.new(program, module, base_path)
  local self = { program = program, module = module, base_path = base_path, state = {} }
  self.step_count, self.operator_count, self.depth = 0, 0, 0
  self.replacements, self.is_aliased = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "k" })
  return setmetatable(self, Interpreter)
end

---@return boolean
function Interpreter.is_unknown()
  return false
end

---@param construct string
function Interpreter:report_unsupported(construct)
  local constructs = { ("%s, in %s"):format(construct, self.function_name) }
  for _, other in ipairs(self.program.unsupported) do
    constructs[#constructs + 1] = other:sub(1, #construct + 1) ~= construct .. "," and other or nil
  end
  self.program.reject(constructs)
end

---Returns the module that holds the weights of `instance`, or nil if it is outside the running module.
---@param instance shears.torch.Instance
---@return any
function Interpreter:find_module(instance)
  local path, base_path = assert(instance.path), self.base_path
  if path == base_path then
    return self.module
  elseif base_path == "" or path:sub(1, #base_path + 1) == base_path .. "." then
    return self.module:get_submodule(base_path == "" and path or path:sub(#base_path + 2))
  end
end

---@param member shears.torch.Member
---@return any
function Interpreter:read_member(member)
  local value = (self:find_module(member.owner) or {})[member.key]
  if value == nil then
    errors.fail("the forward reads %s.%s, which is not in this module", member.owner.path, member.key)
  end
  return value
end

---Returns the current value of `value`, with each member in it read.
---@param value any
---@param depth integer?
---@return any
function Interpreter:resolve(value, depth)
  if getmetatable(value) == Member then
    return self:read_member(value)
  elseif is_list(value) then
    local list = {}
    limits.check("the nesting of lists", depth or 0, limits.MAX_DEPTH)
    self:count_steps(#value)
    for index, item in ipairs(value) do
      list[index] = self:resolve(item, (depth or 0) + 1)
    end
    return list
  end
  while self.replacements[value] do
    value = self.replacements[value]
  end
  return value
end

---@param instance shears.torch.Instance
---@param name string
---@return any
function Interpreter:read_attribute(instance, name)
  local value = instance.attributes[name]
  if value == nil then
    return self:report_unsupported(("the attribute '%s' of %s"):format(name, instance.type_name))
  elseif self.state[value] ~= nil then
    return self.state[value]
  end
  return value
end

---@param instance shears.torch.Instance
---@param name string
---@param value any
function Interpreter:write_attribute(instance, name, value)
  local member = instance.attributes[name]
  if self.state[member] == nil then
    self:report_unsupported(("an assignment to the attribute '%s'"):format(name))
  end
  self.state[member] = self:resolve(value)
end

---@param statement shears.torch.Syntax
---@param scope table<string, any>
---@return any
function Interpreter:run_branch(statement, scope)
  return self:run_block(statement[self:evaluate(statement.condition, scope) == true and 1 or 2], scope)
end

---@param statement shears.torch.Syntax
---@param scope table<string, any>
---@return any
function Interpreter:run_loop(statement, scope)
  local sequence, index, result = statement.sequence and self:evaluate(statement.sequence, scope), 1, nil
  while result == nil do
    if is_list(sequence) and sequence[index] ~= nil then
      self:assign(statement.target, sequence[index], scope)
    elseif statement.sequence or self:evaluate(statement.condition, scope) ~= true then
      break
    end
    result, index = self:run_block(statement.body, scope), index + 1
  end
  return result
end

---A scripted recurrent layer checks and creates its state with constant sizes, which channel removal invalidates.
---@param instance shears.torch.Instance
---@param name string
---@param args any[]
---@param keywords table<string, any>
---@return any
function Interpreter:call_method(instance, name, args, keywords)
  if instance.is_layer and name == "forward__0" and instance.type_name:find "^__torch__%.torch%.nn%." then
    local input, state = self:resolve(args[1]), self:resolve(args[2])
    return { self:find_module(instance)(self:protect(input), state ~= NONE and self:protect(state) or nil) }
  end
  return Evaluator.call_method(self, instance, name, args, keywords)
end

---Copies the tensors in `value` that a later write may modify, since the backward pass needs their values.
---@param value any
---@return any
function Interpreter:protect(value)
  if not (self.program.writes_in_place and core.is_grad_enabled()) then
    return value
  elseif is_list(value) then
    return arrays.map(value, function(item)
      return self:protect(item)
    end)
  end
  return core.is_tensor(value) and value:clone() or value
end

---Scales the batch size in a constant shape to that of the input.
---@param tensor any
---@param shape any
function Interpreter:scale_shape(tensor, shape)
  local fixed_batch, batch_size = self.program.fixed_batch, self.batch_size
  if not (fixed_batch and batch_size and core.is_tensor(tensor) and is_list(shape) and shape[1]) then
    return
  end
  local count = arrays.product(shape)
  if count < 0 and shape[1] == fixed_batch and tensor.shape[1] == batch_size then
    shape[1] = batch_size
  elseif count * batch_size == tensor:numel() * fixed_batch then
    local dim = shape[1] ~= fixed_batch and shape[2] == fixed_batch and 2 or 1
    shape[dim] = shape[dim] * batch_size // fixed_batch
  end
end

---@param target shears.Tensor
---@param result shears.Tensor
---@return shears.Tensor
function Interpreter:write_in_place(target, result)
  if self.is_aliased[target] then
    return target:copy_(result)
  elseif not rawequal(target, result) then
    self.replacements[target] = result.dtype == target.dtype and result or result:to(target.dtype)
  end
  return target
end

---@param operator shears.torch.Operator
---@param args table by position, with nil for None
---@return any
function Interpreter:compute(operator, args)
  local instance, rule = layers.match(operator, args)
  local is_layer = instance and instance.is_layer
  for index = 1, #operator.parameters do
    if not (is_layer and assert(rule).is_input[operator.parameters[index]] == nil) then
      local value = self:resolve(args[index])
      args[index] = (operator.is_view or operator.is_query) and value or self:protect(value)
    end
  end
  if operator.takes_shape then
    self:scale_shape(args[1], args[2])
  end
  if is_layer then
    return assert(rule).call(self:find_module(assert(instance)), operators.name_arguments(operator, args))
  end
  local result = operators.call(operator, args)
  if operator.is_view and core.is_tensor(args[1]) and not rawequal(result, args[1]) then
    self.is_aliased[args[1]] = true
    arrays.to_set(is_list(result) and result or { result }, self.is_aliased)
  end
  return result
end

---@param name string
---@param args any[]
---@param keywords table<string, any>
---@return any
function Interpreter:apply_operator(name, args, keywords)
  local operator, is_in_place = operators.find(name)
  local bound, reason = operators.bind(operator, name, args, keywords)
  if not (operator and bound) then
    return self:report_unsupported(assert(reason))
  end
  local ok, result
  if operator.takes_container and (is_list(bound[1]) or getmetatable(bound[1]) == Dict) then
    self:count_steps(operator.is_query and 0 or #bound[1] // 16)
    ok, result = run.try_call(operator.compute, table.unpack(bound, 1, #operator.parameters))
  else
    self.operator_count = self.operator_count + (operator.is_query and 0 or 1)
    limits.check("the operators of one call", self.operator_count, limits.MAX_OPERATOR_CALLS)
    ok, result = run.try_call(self.compute, self, operator, bound)
  end
  if not ok then
    local reason_text = failures.describe(result, "the operator does not take arguments of these types")
    errors.fail("%s (in %s, at %s)", reason_text, self.function_name, name)
  elseif is_list(result) or type(result) == "string" then
    limits.check("the length of a list or a string", #result, limits.MAX_LENGTH)
    self:count_steps(operator.is_query and operator.takes_container and 0 or #result)
  end
  local target = is_in_place and args[1] or keywords.out ~= NONE and keywords.out
  if getmetatable(target) == Member then
    self:report_unsupported(("a write to '%s'"):format(target.key))
  elseif core.is_tensor(target) then
    return self:write_in_place(self:resolve(target), result)
  end
  return result == nil and NONE or result
end

return Interpreter
