-- Symbolic node arguments. A term is resolved when the graph runs; a pattern is nested tables whose leaves
-- are terms, plain values and constant tensors.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"

local symbols = {}

---One run of a graph.
---@class shears.graph.Frame
---@field root any the module whose forward the graph is
---@field values table<shears.graph.Value, any>

---@class shears.graph.Term: shears.Object
---@field resolve fun(self: shears.graph.Term, frame: shears.graph.Frame): any
local Term = class.Object:extend "graph.Term"

---@param value any
---@return boolean
function symbols.is_term(value)
  return type(value) == "table" and class.is_instance(value, Term)
end

---Like `equal`, but NaN equals NaN.
---@param a shears.Tensor
---@param b shears.Tensor
---@return boolean
function symbols.are_tensors_same(a, b)
  return a.dtype == b.dtype
    and a.shape == b.shape
    and (a:eq(b) | (a:isnan() & b:isnan())):all():item() == true
end

---Copies nested plain tables, applying `transform` to each leaf.
---@param value any
---@param transform fun(leaf: any, ...: any): any
---@param ... any passed to `transform`
---@return any
local function map(value, transform, ...)
  if not arguments.is_plain_table(value) then
    return transform(value, ...)
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = map(item, transform, ...)
  end
  return copy
end
symbols.map_leaves = map

---@param a any
---@param b any
---@return boolean
local function compare_keys(a, b)
  if type(a) ~= type(b) then
    return type(a) < type(b)
  end
  return (type(a) == "number" or type(a) == "string") and a < b
end

---Returns the keys of `owner` in a deterministic order: numbers, then strings.
---@param owner table
---@return any[]
function symbols.list_keys(owner)
  local keys = {}
  for key in next, owner do
    keys[#keys + 1] = key
  end
  table.sort(keys, compare_keys)
  return keys
end

---A tensor that is an input of the graph or a result of a node.
---@class shears.graph.Value: shears.graph.Term
---@field name string
---@field shape integer[]? for the example
---@field dtype string?
---@overload fun(name: string, shape: integer[]?, dtype: string?): shears.graph.Value
local Value = Term:extend "graph.Value"
symbols.Value = Value

---@param name string
---@param shape integer[]?
---@param dtype string?
function Value:init(name, shape, dtype)
  self.name, self.shape, self.dtype = name, shape and { table.unpack(shape) }, dtype
end

---@param frame shears.graph.Frame
---@return any
function Value:resolve(frame)
  return frame.values[self] or errors.fail("graph: %s is used, but no earlier node computes it", self)
end

---@return string
function Value:__tostring()
  return "%" .. self.name
end

---@param value any
---@return boolean
function symbols.is_value(value)
  return getmetatable(value) == Value
end

---Copies `pattern`, with each term replaced by its value in `frame`.
---@param pattern any
---@param frame shears.graph.Frame
---@return any
local function resolve(pattern, frame)
  if type(pattern) ~= "table" then
    return pattern
  elseif getmetatable(pattern) then
    if class.is_instance(pattern, Term) then
      return pattern:resolve(frame)
    end
    return pattern
  end
  local copy, values = { n = nil, nil, nil }, frame.values -- sized for a typical argument list
  for key, item in next, pattern do
    if type(item) == "table" then
      item = getmetatable(item) == Value and values[item] or resolve(item, frame)
    end
    copy[key] = item
  end
  return copy
end
symbols.resolve = resolve

---A module, identified by its path relative to `base`, or by default to the graph's module.
---@class shears.graph.Submodule: shears.graph.Term
---@field path string
---@field base any?
---@overload fun(path: string, base: any?): shears.graph.Submodule
local Submodule = Term:extend "graph.Submodule"
symbols.Submodule = Submodule

---@param path string
---@param base any?
function Submodule:init(path, base)
  self.path, self.base = path, base
end

---@param root any the graph's module
---@return any module
function Submodule:find(root)
  local start = self.base or root
  return self.path == "" and start or start:get_submodule(self.path)
end

---@param frame shears.graph.Frame
---@return any
function Submodule:resolve(frame)
  return self:find(frame.root)
end

---@return string
function Submodule:__tostring()
  return (self.base and self.base.class_name or "self") .. (self.path == "" and "" or "." .. self.path)
end

---A function of the input sizes: `offset` plus `scale` times the product of `factors`.
---@class shears.graph.Size: shears.graph.Term
---@field scale number
---@field offset number
---@field factors {input: shears.graph.Value, dim: integer, divides: boolean?}[]
---@overload fun(scale: number, offset: number, factors: table[]): shears.graph.Size
local Size = Term:extend "graph.Size"
symbols.Size = Size

---@param scale number
---@param offset number
---@param factors table[]
function Size:init(scale, offset, factors)
  self.scale, self.offset, self.factors = scale, offset, factors
end

---@param frame shears.graph.Frame
---@return number
function Size:resolve(frame)
  local product = self.scale
  for _, factor in ipairs(self.factors) do
    local size = frame.values[factor.input].shape[factor.dim]
    product = factor.divides and product / size or product * size
  end
  return product + self.offset
end

---@return string
function Size:__tostring()
  local text = tostring(self.scale)
  for _, factor in ipairs(self.factors) do
    text = ("%s %s %s.shape[%d]"):format(text, factor.divides and "/" or "*", factor.input, factor.dim)
  end
  text = text:gsub("^1 %* ", "")
  return self.offset == 0 and text
    or ("%s %s %s"):format(text, self.offset < 0 and "-" or "+", math.abs(self.offset))
end

---One of two plain values, chosen by a module's mode.
---@class shears.graph.Mode: shears.graph.Term
---@field module shears.graph.Submodule
---@field train any
---@field eval any
---@overload fun(module: shears.graph.Submodule, train: any, eval: any): shears.graph.Mode
local Mode = Term:extend "graph.Mode"
symbols.Mode = Mode

---@param module shears.graph.Submodule
---@param train any
---@param eval any
function Mode:init(module, train, eval)
  self.module, self.train, self.eval = module, train, eval
end

---@param frame shears.graph.Frame
---@return any
function Mode:resolve(frame)
  if self.module:resolve(frame).training then
    return self.train
  end
  return self.eval
end

---@return string
function Mode:__tostring()
  if self.train == true and self.eval == false then
    return ("%s.training"):format(self.module)
  end
  return ("(%s in training, else %s)"):format(self.train, self.eval)
end

---An object whose fields contain graph values.
---@class shears.graph.Instance: shears.graph.Term
---@field of table its class
---@field fields table
---@overload fun(of: table, fields: table): shears.graph.Instance
local Instance = Term:extend "graph.Instance"
symbols.Instance = Instance

---@param of table
---@param fields table
function Instance:init(of, fields)
  self.of, self.fields = of, fields
end

---@param frame shears.graph.Frame
---@return table
function Instance:resolve(frame)
  return setmetatable(symbols.resolve(self.fields, frame), self.of)
end

---Returns the table of sub-patterns of `pattern`, or nil for a leaf.
---@param pattern any
---@return table?
function symbols.get_children(pattern)
  if type(pattern) ~= "table" then
    return nil
  end
  local metatable = getmetatable(pattern)
  return metatable == nil and pattern or metatable == Instance and pattern.fields or nil
end

---Collects the graph values in `pattern`, in key order.
---@param pattern any
---@param list shears.graph.Value[]? to append to
---@return shears.graph.Value[]
function symbols.collect_values(pattern, list)
  list = list or {}
  local children = symbols.get_children(pattern)
  if children then
    for _, key in ipairs(symbols.list_keys(children)) do
      symbols.collect_values(children[key], list)
    end
  elseif symbols.is_value(pattern) then
    list[#list + 1] = pattern
  end
  return list
end

return symbols
