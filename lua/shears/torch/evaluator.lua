-- Walks the syntax tree of a TorchScript function. A subclass defines what operators, attributes, branches and loops
-- do: `interpreter` computes with tensors, and `analysis` without them.
local fail = require("shears.base.errors").fail
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local values = require "shears.torch.values"

local NONE, Instance, is_list = values.NONE, values.Instance, values.is_list

---@class shears.torch.Evaluator
---@field program shears.torch.Program
---@field step_count integer
---@field depth integer of calls
---@field function_name string? of the running function
---@field apply_operator fun(self: any, name: string, args: any[], keywords: table<string, any>): any
---@field read_attribute fun(self: any, instance: shears.torch.Instance, name: string): any
---@field write_attribute fun(self: any, instance: shears.torch.Instance, name: string, value: any)
---@field run_branch fun(self: any, statement: shears.torch.Syntax, scope: table): any
---@field run_loop fun(self: any, statement: shears.torch.Syntax, scope: table): any
---@field report_unsupported fun(self: any, construct: string): any
---@field is_unknown fun(value: any): boolean
local Evaluator = {}

---The metatable of a reference to a class or a function, which has the field `name`.
local Global = {}

---@param count integer
function Evaluator:count_steps(count)
  self.step_count = self.step_count + count
  limits.check("the steps of one call", self.step_count, limits.MAX_STEPS)
end

---@type table<string, fun(evaluator: shears.torch.Evaluator, expression: shears.torch.Syntax, scope: table): any>
local EXPRESSIONS = {}

---@param expression shears.torch.Syntax?
---@param scope table<string, any>
---@return any
function Evaluator:evaluate(expression, scope)
  self:count_steps(1)
  if not expression then
    return fail("%s: expected an expression, got none", self.function_name)
  end
  return EXPRESSIONS[expression.kind](self, expression, scope)
end

---@param call shears.torch.Syntax
---@param scope table<string, any>
---@return any[] args
---@return table<string, any> keywords
function Evaluator:evaluate_arguments(call, scope)
  local args, keywords = EXPRESSIONS.list(self, call, scope), {}
  for _, keyword in ipairs(call.keywords) do
    keywords[keyword.name] = self:evaluate(keyword.value, scope)
  end
  return args, keywords
end

function EXPRESSIONS.constant(_, expression)
  return expression.value
end

function EXPRESSIONS.global(_, expression)
  return setmetatable({ name = expression.name }, Global)
end

function EXPRESSIONS.variable(evaluator, expression, scope)
  local name = expression.name
  if scope[name] ~= nil then
    return scope[name]
  end
  return name == "CONSTANTS" and evaluator.program.root.attributes.CONSTANTS
    or evaluator:report_unsupported(("the name '%s'"):format(name))
end

function EXPRESSIONS.list(evaluator, expression, scope)
  local list = {}
  for index, item in ipairs(expression) do
    list[index] = evaluator:evaluate(item, scope)
  end
  return list
end

function EXPRESSIONS.dict(evaluator, expression, scope)
  local dict, items = values.Dict(), EXPRESSIONS.list(evaluator, expression, scope)
  for index = 1, #items, 2 do
    evaluator:apply_operator("_set_item", { dict, items[index], items[index + 1] }, {})
  end
  return dict
end

function EXPRESSIONS.attribute(evaluator, expression, scope)
  local object, name = evaluator:evaluate(expression.object, scope), expression.name
  if getmetatable(object) == Instance then
    return evaluator:read_attribute(object, name)
  elseif evaluator.is_unknown(object) then
    return object
  end
  local class = is_list(object) and object.type_name and evaluator.program:find_definition(object.type_name)
  for index, field in ipairs(class and class.fields or {}) do
    if field == name and object[index] ~= nil then
      return object[index]
    end
  end
  return evaluator:report_unsupported(("the attribute '%s' of a value that is not an object"):format(name))
end

function EXPRESSIONS.subscript(evaluator, expression, scope)
  local args = { evaluator:evaluate(expression.object, scope), evaluator:evaluate(expression.index, scope) }
  return evaluator:apply_operator("__getitem__", args, {})
end

function EXPRESSIONS.operator(evaluator, expression, scope)
  return evaluator:apply_operator(expression.name, evaluator:evaluate_arguments(expression, scope))
end

function EXPRESSIONS.call(evaluator, expression, scope)
  local callee = expression.callee
  local target = evaluator:evaluate(callee.kind == "attribute" and callee.object or callee, scope)
  local args, keywords = evaluator:evaluate_arguments(expression, scope)
  if callee.kind == "attribute" and getmetatable(target) == Instance then
    return evaluator:call_method(target, callee.name, args, keywords)
  elseif evaluator.is_unknown(target) then
    return target
  elseif getmetatable(target) ~= Global then
    return evaluator:report_unsupported(("a call of '%s'"):format(callee.name or "a computed function"))
  end
  local name = target.name
  local definition = evaluator.program:find_definition(name)
  if name:find "%.__new__$" then
    return Instance(name:sub(1, -#".__new__" - 1))
  elseif name:find "^__torch__%.torch%.nn%.functional%..*%f[%w_]linear$" then -- before 1.8, a matmul and an add
    return evaluator:apply_operator("linear", args, keywords)
  elseif definition and definition.base == "NamedTuple" then
    return maps.merge(args, { type_name = name })
  elseif definition and definition.body then
    return evaluator:call_function(definition, args, keywords)
  end
  return evaluator:report_unsupported(("a call of '%s'"):format(name))
end

---@param target shears.torch.Syntax
---@param value any
---@param scope table<string, any>
function Evaluator:assign(target, value, scope)
  local object = target.kind == "attribute" and self:evaluate(target.object, scope)
  if target.kind == "variable" then
    scope[target.name] = value
  elseif target.kind == "list" then
    local is_unknown = self.is_unknown(value)
    if not (is_unknown or is_list(value) and #value == #target) then
      self:apply_operator("RaiseException", { ("expected %d values to unpack"):format(#target) }, {})
      return
    end
    for index, item in ipairs(target) do
      self:assign(item, is_unknown and value or value[index], scope)
    end
  elseif getmetatable(object) == Instance and object.path then
    self:write_attribute(object, target.name, value)
  elseif getmetatable(object) == Instance then
    self:apply_operator("_set_attribute", { object, target.name, value }, {})
  elseif not self.is_unknown(object) then
    self:report_unsupported "an assignment to an expression"
  end
end

---@param block shears.torch.Syntax[]
---@param scope table<string, any>
---@return any result nil unless the block returns
function Evaluator:run_block(block, scope)
  self:count_steps(1)
  for _, statement in ipairs(block) do
    local kind, result = statement.kind, nil
    if kind == "branch" then
      result = self:run_branch(statement, scope)
    elseif kind == "loop" then
      result = self:run_loop(statement, scope)
    elseif kind == "return" then
      result = self:evaluate(statement.value, scope)
    elseif kind == "assignment" then
      self:assign(statement.target, self:evaluate(statement.value, scope), scope)
    else
      self:evaluate(statement.value, scope)
    end
    if result ~= nil then
      return result
    end
  end
end

---@param definition shears.torch.Function
---@param args any[]
---@param keywords table<string, any>
---@return any
function Evaluator:call_function(definition, args, keywords)
  local scope, caller_name, parameters = {}, self.function_name, definition.parameters
  if #args > #parameters then
    fail("%s: expected at most %d arguments, got %d", definition.name, #parameters, #args)
  end
  self.depth, self.function_name = self.depth + 1, definition.name
  limits.check("the nesting of calls", self.depth, limits.MAX_DEPTH)
  self:count_steps(#parameters)
  for index, parameter in ipairs(parameters) do
    local value = args[index]
    if value == nil then
      value = keywords[parameter.name]
    end
    if value == nil then
      local default = parameter.default
        or fail("%s: expected the argument %s", definition.name, parameter.name)
      value = self:evaluate(default, scope)
    end
    scope[parameter.name] = value
  end
  local result = self:run_block(definition.body, scope)
  self.depth, self.function_name = self.depth - 1, caller_name
  return result == nil and NONE or result
end

---@param instance shears.torch.Instance
---@param name string
---@param args any[]
---@param keywords table<string, any>
---@return any
function Evaluator:call_method(instance, name, args, keywords)
  local definition = self.program:find_method(instance, name)
  if not definition then
    return self:report_unsupported(("the method '%s' of %s"):format(name, instance.type_name))
  end
  return self:call_function(definition, { instance, table.unpack(args) }, keywords)
end

return Evaluator
