-- Abstract interpretation of a program, without inputs. It finds the unsupported constructs, the attributes that
-- the program modifies, and the modules that are built-in layers. Conditions on constants, such as `training`, are
-- folded; both sides of any other branch are visited.
local Evaluator = require "shears.torch.evaluator"
local layers = require "shears.torch.layers"
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local operators = require "shears.torch.operators"
local values = require "shears.torch.values"

local NONE, Member, is_list = values.NONE, values.Member, values.is_list

---The metatable of a value that is not known. Its keys are what it may share memory with: members, INPUT and VIEW.
local Unknown = {}
local INPUT, VIEW = "input", "view"
local RAISED = "raised an exception" -- a key of a scope, which no variable can have
local FOLDED = maps.word_set "__not__ __is__ __isnot__ eq ne lt le gt ge"
local PRODUCTS = maps.word_set "matmul mm addmm"

---@class shears.torch.Analysis: shears.torch.Evaluator
---@field unsupported table<string, string> the function that uses each construct
---@field is_rejected boolean? an unsupported construct is outside of all branches
---@field is_written table<shears.torch.Member, boolean>
---@field is_weight table<shears.torch.Member, boolean>
---@field layers table<shears.torch.Instance, shears.torch.LayerDescription|false> false if its uses disagree
---@field assigned table<shears.torch.Instance, table<string, boolean>> the attributes that are not tensors
---@field is_stale boolean? it folded an attribute that is assigned
---@field is_modified table<table, boolean> the lists whose elements are not known
---@field is_attribute table<table, boolean> the containers that belong to a module
---@field branch_depth integer
---@field has_raised boolean?
---@field writes_in_place boolean?
---@field sizes (integer|shears.torch.Member)[] in order of use: what may have the size of a row of an input
---@field last_column integer the largest constant end of a slice
local Analysis = maps.merge({}, Evaluator)
Analysis.__index = Analysis

---@param value any
---@return boolean
function Analysis.is_unknown(value)
  return getmetatable(value) == Unknown
end

---Returns an unknown value that may share memory with anything in `value`.
---@param value any
---@param unknown table? to add to
---@param depth integer?
---@return table
function Analysis:to_unknown(value, unknown, depth)
  unknown = unknown or setmetatable({}, Unknown)
  limits.check("the nesting of lists", depth or 0, limits.MAX_DEPTH)
  if getmetatable(value) == Member then
    unknown[value] = true
  elseif self.is_unknown(value) or is_list(value) then
    for key, item in pairs(value) do
      self:count_steps(1)
      self:to_unknown(item, unknown, (depth or 0) + 1)
      unknown[key] = self.is_unknown(value) or unknown[key]
    end
  end
  return unknown
end

---@param construct string
---@return table
function Analysis:report_unsupported(construct)
  self.unsupported[construct] = self.unsupported[construct] or self.function_name
  self.is_rejected = self.is_rejected or self.branch_depth == 0
  return self:to_unknown()
end

---@param instance shears.torch.Instance
---@param name string
---@return any
function Analysis:read_attribute(instance, name)
  local value = instance.attributes[name]
  if not instance.path or (self.assigned[instance] or {})[name] then
    return self:to_unknown()
  elseif value == nil then
    return self:report_unsupported(("the attribute '%s' of %s"):format(name, instance.type_name))
  elseif type(value) == "table" then
    self.is_attribute[value] = true
  end
  return value
end

---@param instance shears.torch.Instance
---@param name string
function Analysis:write_attribute(instance, name)
  local value = instance.attributes[name]
  if getmetatable(value) == Member then
    self.is_written[value] = true
  elseif value == nil or name == "training" or type(value) == "table" and value ~= NONE then
    self:report_unsupported(("an assignment to the attribute '%s'"):format(name))
  else
    local names = self.assigned[instance] or {}
    self.is_stale = self.is_stale or not names[name]
    self.assigned[instance], names[name] = names, true
  end
end

---Merges the variables of `other` into `scope`.
---@param scope table<string, any>
---@param other table<string, any>
---@return boolean has_changed
function Analysis:merge_scopes(scope, other)
  local has_changed = false
  for name, value in pairs(other) do
    local previous = scope[name]
    if previous == nil then
      scope[name] = value
    elseif not rawequal(previous, value) then
      scope[name], has_changed =
        self:to_unknown { previous, value }, has_changed or not self.is_unknown(previous)
      for key in pairs(scope[name]) do
        has_changed = has_changed or not previous[key]
      end
    end
  end
  return has_changed
end

---Visits a block that may not run, and returns the variables after it.
---@param block shears.torch.Syntax[]
---@param scope table<string, any>
---@return table<string, any>
function Analysis:run_conditionally(block, scope)
  local copy, has_raised = {}, self.has_raised
  for name, value in pairs(scope) do
    self:count_steps(1)
    copy[name] = value
  end
  self.branch_depth, self.has_raised = self.branch_depth + 1, nil
  self:run_block(block, copy)
  copy[RAISED], self.has_raised, self.branch_depth = self.has_raised, has_raised, self.branch_depth - 1
  return copy
end

---@param statement shears.torch.Syntax
---@param scope table<string, any>
---@return any
function Analysis:run_branch(statement, scope)
  local condition = self:evaluate(statement.condition, scope)
  if type(condition) == "boolean" then
    return self:run_block(statement[condition and 1 or 2], scope)
  end
  local first, second =
    self:run_conditionally(statement[1], scope), self:run_conditionally(statement[2], scope)
  if first[RAISED] then
    first, second = second, first
  end
  if not second[RAISED] then
    self:merge_scopes(first, second)
  end
  self.has_raised = self.has_raised or first[RAISED]
  maps.merge(scope, first)
end

---@param statement shears.torch.Syntax
---@param scope table<string, any>
function Analysis:run_loop(statement, scope)
  local sequence = self:to_unknown(self:evaluate(statement.sequence or statement.condition, scope))
  if statement.target then
    self:assign(statement.target, sequence, scope)
  end
  repeat
  until not self:merge_scopes(scope, self:run_conditionally(statement.body, scope))
end

---Whether `value` is None, a boolean, a number, a string, or an unmodified list of them.
---@param value any
---@return boolean
function Analysis:is_constant(value)
  self:count_steps(is_list(value) and #value or 0)
  for _, item in ipairs(is_list(value) and value or { value }) do
    if item ~= NONE and (type(item) == "table" or type(item) == "userdata") then
      return false
    end
  end
  return not self.is_modified[value]
end

---@param operator shears.torch.Operator
---@param args table by position
function Analysis:record_layer(operator, args)
  local instance, rule = layers.match(operator, args)
  local named = operators.name_arguments(operator, args)
  local operands = PRODUCTS[operator.name] and { named.other, named.mat2 }
    or layers.has_matrix(operator) and { named.weight, named.params, named.w_ih, named.w_hh }
  for _, operand in pairs(operands or {}) do
    maps.merge(self.is_weight, self:to_unknown(operand))
  end
  if instance and rule then
    local description = layers.describe(instance, rule, named, function(value)
      return self:is_constant(value)
    end)
    local previous = self.layers[instance]
    local is_consistent = previous == nil or previous and description and previous.key == description.key
    self.layers[instance] = is_consistent and description or false
  end
end

---Records the constants of a call that may be the size of a row of an input.
---@param operator shears.torch.Operator
---@param args table by position
function Analysis:record_sizes(operator, args)
  if operator.takes_shape and is_list(args[2]) then
    local product = 1
    for _, size in ipairs(args[2]) do
      product = product * (math.type(size) == "integer" and math.abs(size) or 1)
    end
    table.insert(self.sizes, product)
  elseif operator.name == "slice" and math.type(args[4]) == "integer" and args[4] <= limits.MAX_LENGTH then
    table.insert(self.sizes, args[4])
    self.last_column = math.max(self.last_column, args[4])
  end
  for index = 1, #operator.parameters do
    for _, value in ipairs(is_list(args[index]) and args[index] or { args[index] }) do
      self.sizes[#self.sizes + 1] = getmetatable(value) == Member and value or nil
    end
  end
end

---@param operator shears.torch.Operator
---@param args any[]
---@return any result nil if it is not constant
function Analysis:fold(operator, args)
  local first, second = args[1], args[2]
  if operator.name == "__getitem__" and is_list(first) and math.type(second) == "integer" then
    return not self.is_modified[first] and first[second + 1] or nil
  elseif not FOLDED[operator.name] or self.is_unknown(first) or self.is_unknown(second) then
    return nil
  elseif operator.name:find "^__is" then
    return rawequal(first, second) == (operator.name == "__is__")
  elseif type(first) ~= "table" and type(first) ~= "userdata" and type(first) == type(second or first) then
    return operator.compute(first, second)
  end
end

---@param name string
---@param args any[]
---@param keywords table<string, any>
---@return any
function Analysis:apply_operator(name, args, keywords)
  local operator, is_in_place = operators.find(name)
  local bound, reason = operators.bind(operator, name, args, keywords)
  if not (operator and bound) then
    return self:report_unsupported(assert(reason))
  end
  self.has_raised = self.has_raised or name == "RaiseException" or nil
  self:record_layer(operator, bound)
  self:record_sizes(operator, bound)
  local folded, target = self:fold(operator, args), is_in_place and args[1] or keywords.out
  if folded ~= nil then
    return folded
  elseif operator.modifies_container and self.is_attribute[args[1]] then
    return self:report_unsupported "a change to a list, a dictionary or an object that is an attribute"
  elseif operator.modifies_container and is_list(args[1]) then
    self.is_modified[args[1]] = true
    table.insert(args[1], self:to_unknown(args[#args]))
  end
  for alias in pairs(self:to_unknown(target)) do
    self.writes_in_place, self.is_written[alias] = true, type(alias) == "table" or nil
  end
  local result = self:to_unknown((is_in_place or operator.is_view or operator.takes_container) and args[1])
  result[VIEW] = operator.is_view or result[VIEW]
  return result
end

---A list that the program modifies has unknown elements, and an unknown length.
---@param target shears.torch.Syntax
---@param value any
---@param scope table<string, any>
function Analysis:assign(target, value, scope)
  local is_opaque = target.kind == "list" and self.is_modified[value]
  Evaluator.assign(self, target, is_opaque and self:to_unknown(value) or value, scope)
end

---Analyzes the methods `names` of the root module.
---@param program shears.torch.Program
---@param names string[]
---@param assigned table<shears.torch.Instance, table<string, boolean>> by other methods; it is extended
---@return shears.torch.Analysis
return function(program, names, assigned)
  local self = { step_count = 0 } ---@type any
  repeat
    self = setmetatable({ program = program, assigned = assigned, step_count = self.step_count }, Analysis)
    self.depth, self.branch_depth, self.unsupported, self.layers = 0, 0, {}, {}
    self.sizes, self.last_column = {}, 0
    self.is_written, self.is_weight, self.is_modified, self.is_attribute = {}, {}, {}, {}
    for _, name in ipairs(names) do
      local args = {}
      for index = 2, #assert(program:find_method(program.root, name)).parameters do
        args[index - 1] = setmetatable({ [INPUT] = true }, Unknown)
      end
      self:call_method(program.root, name, args, {})
    end
  until not self.is_stale
  return self
end
