-- Parses the TorchScript that PyTorch writes into an archive. Its printer expresses every operator as a call, so the
-- grammar has no infix operators.
local NONE = require("shears.torch.values").NONE
local fail = require("shears.base.errors").fail
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local tokenize = require "shears.torch.lexer"

---An expression or a statement. Its other fields depend on `kind`.
---@alias shears.torch.Syntax table<string|integer, any>

---@class shears.torch.Function
---@field name string qualified
---@field parameters {name: string, type: shears.torch.Syntax?, default: shears.torch.Syntax?}[]
---@field body shears.torch.Syntax[]

---@class shears.torch.Class
---@field base string?
---@field methods table<string, shears.torch.Function>
---@field fields string[] the annotated names, in order
---@field constants table<string, shears.torch.Syntax> the names that have a value, such as `__parameters__`

local KEYWORD_CONSTANTS = { True = true, False = false, None = NONE, inf = math.huge, nan = 0 / 0 }
local NAMESPACES = maps.word_set "torch ops __torch__"
local BUILTINS = maps.word_set "int float bool str len print range min max abs list dict isinstance hasattr"
local SCALAR_CONVERSIONS = { int = "int", float = "float", number = "item" }

---@class shears.torch.Parser
---@field tokens shears.torch.Token[]
---@field index integer
---@field name string
---@field depth integer
local Parser = {}
Parser.__index = Parser

---Consumes the next token if it has this kind and, if given, this value.
---@param kind string
---@param value any?
---@return shears.torch.Token?
function Parser:accept(kind, value)
  local token = self.tokens[self.index]
  if token.kind == kind and (value == nil or token.value == value) then
    self.index = math.min(self.index + 1, #self.tokens)
    return token
  end
end

---@param expected string
---@return any
function Parser:fail(expected)
  local token = self.tokens[self.index]
  local actual = tostring(token.value or token.kind):sub(1, 40)
  return fail("%s, line %d: expected %s, got '%s'", self.name, token.line, expected, actual)
end

---@param kind string
---@param value any?
---@return any value
function Parser:expect(kind, value)
  return (self:accept(kind, value) or self:fail(("'%s'"):format(value or kind))).value
end

---@param change integer
function Parser:add_depth(change)
  self.depth = self.depth + change
  limits.check("the nesting of code", self.depth, 4 * limits.MAX_DEPTH)
end

---Parses comma-separated items up to and including `closer`.
---@param closer string
---@param parse_item fun()
---@return boolean has_comma
function Parser:parse_items(closer, parse_item)
  local count = 0
  while not self:accept(closer) do
    parse_item()
    if not self:accept "," then
      self:expect(closer)
      break
    end
    count = count + 1
    limits.check("the length of a list", count, limits.MAX_LENGTH)
  end
  return count > 0
end

---@param closer string
---@return shears.torch.Syntax list
---@return boolean has_comma
function Parser:parse_list(closer)
  local list = { kind = "list" }
  return list, self:parse_items(closer, function()
    list[#list + 1] = self:parse_expression()
  end)
end

---@return shears.torch.Syntax
function Parser:parse_atom()
  local token = self:accept "constant" or self:accept "name"
  if token and token.kind == "constant" then
    return { kind = "constant", value = token.value }
  elseif token and KEYWORD_CONSTANTS[token.value] ~= nil then
    return { kind = "constant", value = KEYWORD_CONSTANTS[token.value] }
  elseif token then
    return { kind = NAMESPACES[token.value] and "global" or "variable", name = token.value }
  elseif self:accept "-" then
    return { kind = "operator", name = "neg", keywords = {}, self:parse_expression() }
  elseif self:accept "[" then
    return (self:parse_list "]")
  elseif self:accept "(" then
    local list, has_comma = self:parse_list ")"
    return not has_comma and list[1] or list
  elseif not self:accept "{" then
    self:fail "an expression"
  end
  local dict = { kind = "dict" }
  self:parse_items("}", function()
    dict[#dict + 1] = self:parse_expression()
    self:expect ":"
    dict[#dict + 1] = self:parse_expression()
  end)
  return dict
end

---Returns the outermost name of a type, as "List" for `List[int]`.
---@param annotation shears.torch.Syntax?
---@return string
local function get_type_name(annotation)
  return annotation and (annotation.object or annotation).name or ""
end

---Rewrites the calls of built-in functions that take a type or the name of an attribute.
---@param name string
---@param call shears.torch.Syntax
---@return shears.torch.Syntax?
local function rewrite_builtin(name, call)
  if name == "uninitialized" then
    return { kind = "constant", value = NONE }
  elseif not call[2] then
    return nil
  elseif name == "getattr" and type(call[2].value) == "string" then
    return { kind = "attribute", object = call[1], name = call[2].value }
  elseif name == "annotate" or name == "unchecked_cast" then
    local conversion = name == "annotate" and SCALAR_CONVERSIONS[call[1].name]
    return conversion and { kind = "operator", name = conversion, keywords = {}, call[2] } or call[2]
  elseif name == "isinstance" then
    local types = { kind = "list" }
    for index, annotation in ipairs(call[2].kind == "list" and call[2] or { call[2] }) do
      types[index] = { kind = "constant", value = get_type_name(annotation) }
    end
    call[2] = types
  end
end

---@param callee shears.torch.Syntax
---@return shears.torch.Syntax
function Parser:parse_call(callee)
  local call = { kind = "call", callee = callee, keywords = {} }
  self:parse_items(")", function()
    local argument = self:parse_expression()
    if argument.kind == "variable" and self:accept "=" then
      table.insert(call.keywords, { name = argument.name, value = self:parse_expression() })
    else
      call[#call + 1] = argument
    end
  end)
  local rewritten = callee.kind == "variable" and rewrite_builtin(callee.name, call)
  if callee.kind == "variable" and BUILTINS[callee.name] then
    call.kind, call.name = "operator", callee.name
  elseif callee.kind == "global" and not callee.name:find "^__torch__" then
    call.kind = "operator"
    call.name = callee.name:match "^torch%.(.*)"
      or callee.name:match "^ops%.aten%.(.*)"
      or callee.name:match "^ops%.prim%.(.*)"
      or callee.name
  end
  return rewritten or call
end

---@return shears.torch.Syntax
function Parser:parse_expression()
  local depth = self.depth
  self:add_depth(1)
  local expression = self:parse_atom()
  while true do
    if self:accept "." then
      local name = self:expect "name"
      expression = expression.kind == "global" and { kind = "global", name = expression.name .. "." .. name }
        or { kind = "attribute", object = expression, name = name }
    elseif self:accept "(" then
      expression = self:parse_call(expression)
    elseif self:accept "[" then
      expression = { kind = "subscript", object = expression, index = self:parse_list("]")[1] }
    else
      self.depth = depth
      return expression
    end
    self:add_depth(1)
  end
end

---Parses one expression, or several with commas as a list.
---@return shears.torch.Syntax
function Parser:parse_expressions()
  local list = { kind = "list", self:parse_expression() }
  if self.tokens[self.index].kind ~= "," then
    return list[1]
  end
  while self:accept "," and not ({ ["="] = true, newline = true })[self.tokens[self.index].kind] do
    list[#list + 1] = self:parse_expression()
  end
  return list
end

---@return shears.torch.Syntax[]
function Parser:parse_block()
  local block = {}
  self:expect ":"
  self:expect "newline"
  self:expect "indent"
  self:add_depth(1)
  while not self:accept "dedent" do
    block[#block + 1] = self:parse_statement()
  end
  self:add_depth(-1)
  return block
end

---@return shears.torch.Function
function Parser:parse_function()
  local definition = { kind = "function", name = self:expect "name", parameters = {} }
  self:expect "("
  self:parse_items(")", function()
    local parameter = { name = self:expect "name" }
    parameter.type = self:accept ":" and self:parse_expression()
    parameter.default = self:accept "=" and self:parse_expression()
    table.insert(definition.parameters, parameter)
  end)
  if self:accept "->" then
    self:parse_expression()
  end
  definition.body = self:parse_block()
  return definition
end

---@return shears.torch.Syntax
function Parser:parse_class()
  local class = { kind = "class", name = self:expect "name", methods = {}, fields = {}, constants = {} }
  class.base = self:accept "(" and get_type_name(self:parse_list(")")[1]) or nil
  for _, statement in ipairs(self:parse_block()) do
    local name = statement.target and statement.target.name
    if statement.kind == "function" then
      class.methods[statement.name] = statement
      statement.name = ("%s.%s.%s"):format(self.name, class.name, statement.name)
    elseif name then
      class.constants[name], class.fields[#class.fields + 1] = statement.value, name
    end
  end
  return class
end

---@return shears.torch.Syntax? statement nil if it has no effect
function Parser:parse_statement()
  local statement
  if self:accept("name", "def") then
    return self:parse_function() --[[@as shears.torch.Syntax]]
  elseif self:accept("name", "class") then
    return self:parse_class()
  elseif self:accept("name", "if") then
    statement = { kind = "branch", condition = self:parse_expression(), self:parse_block() }
    statement[2] = self:accept("name", "else") and self:parse_block() or {}
    return statement
  elseif self:accept("name", "while") then
    return { kind = "loop", condition = self:parse_expression(), body = self:parse_block() }
  elseif self:accept("name", "for") then
    statement = { kind = "loop", target = self:parse_expression() }
    self:expect("name", "in")
    statement.sequence = self:parse_expression()
    statement.body = self:parse_block()
    return statement
  elseif self:accept("name", "with") then -- no_grad and the profiler, neither of which changes a value
    self:parse_expression()
    local _ = self:accept("name", "as") and self:expect "name"
    return { kind = "branch", condition = { kind = "constant", value = true }, self:parse_block(), {} }
  elseif self:accept("name", "import") then
    self:parse_expression()
  elseif self:accept("name", "return") then
    statement = { kind = "return", value = self:parse_expressions() }
  elseif not self:accept("name", "pass") then
    local expression = self:parse_expressions()
    local annotation = self:accept ":" and self:parse_expression()
    local value = self:accept "=" and self:parse_expressions()
    statement = (value or annotation) and { kind = "assignment", target = expression, value = value }
      or { kind = "expression", value = expression }
  end
  self:expect "newline"
  return statement
end

---@param source string
---@param name string the qualified name of the Python module
---@return table<string, shears.torch.Function|shears.torch.Class> definitions by name
return function(source, name)
  local self = setmetatable({ tokens = tokenize(source, name), index = 1, name = name, depth = 0 }, Parser)
  local definitions = {}
  while not self:accept "end" do
    local statement = self:parse_statement()
    if statement and statement.name then
      definitions[statement.name], statement.name = statement, name .. "." .. statement.name
    end
  end
  return definitions
end
