-- Links that wrap a plain function or a tensor subclass.
local Module = require "shears.module.base_class"
local errors = require "shears.base.errors"
local subclass = require "shears.tensor.subclass"

---A plain function as a link.
---@class shears.FunctionLink: shears.Module
---@field body function
local FunctionLink = Module:extend "FunctionLink"

---@param body function
function FunctionLink:init(body)
  self.body = body
end

---@param ... shears.Tensor
---@return any
function FunctionLink:forward(...)
  return self.body(...)
end

---Rebuilds a tensor subclass from its leaves. It is hidden until it is unwrapped or another link follows it.
---@class shears.SubclassLink: shears.Module
---@field layout shears.SubclassLayout
---@field original_suffixes string[]?
---@field is_hidden boolean?
local SubclassLink = Module:extend "SubclassLink"
SubclassLink.pure, SubclassLink.takes_subclass = true, true

---@param layout shears.SubclassLayout
---@param leaf_paths string[]
function SubclassLink:init(layout, leaf_paths)
  self.layout, self.original_suffixes, self.is_hidden = layout, leaf_paths, true
end

function SubclassLink:expose()
  self.original_suffixes, self.is_hidden = nil, nil
end

---@param ... shears.Tensor
---@return any
function SubclassLink:forward(...)
  return subclass.unflatten(self.layout, { ... })
end

---Compares metadata by value, up to `depth` levels.
---@param a any
---@param b any
---@param depth integer
---@return boolean
local function deep_equal(a, b, depth)
  if rawequal(a, b) or type(a) ~= "table" or type(b) ~= "table" or rawget(a, "class_name") or depth == 0 then
    return a == b
  end
  for _, operand in ipairs { a, b } do
    for key in next, operand do
      if operand == a and not deep_equal(a[key], b[key], depth - 1) or a[key] == nil then
        return false
      end
    end
  end
  return true
end

---@param value any
---@return shears.Tensor[]
function SubclassLink:right_inverse(value)
  local leaves, layout
  if subclass.is_instance(value) then
    leaves, layout = subclass.flatten(value)
  end
  if not deep_equal(layout, self.layout, 200) then
    local expected = "a %s with the same nesting and metadata (sh.nn.Parameter replaces it with any other)"
    errors.raise_expected("assignment", expected:format(self.layout.class.class_name), value)
  end
  return leaves
end

return { Function = FunctionLink, Subclass = SubclassLink }
