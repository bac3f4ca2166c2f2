-- The nodes of tables, of classes, of plans, and of values that are saved by name.
local class = require "shears.base.class"
local container_metadata = require "shears.base.container_metadata"
local errors = require "shears.base.errors"
local plan = require "shears.compile.plan"
local symbol_index = require "shears.serialize.symbol_index"

local debug = debug

---@type table<string, shears.NodeType>
local types = {}

types.name = {
  fields = { name = "string" },
  is_code = true,
  create = function(builder, node)
    return symbol_index.resolve(node.name, builder:get_globals())
      or errors.fail("it needs '%s', which this version of shears does not have", node.name)
  end,
}

--- The field `where` of a graph's operators is a source location, of which a file gets only the base name.
---@param node shears.ObjectNode
local function strip_directory(node)
  for index, key in ipairs(node.keys) do
    local value = node.values[index]
    if key == "where" and type(value) == "string" and value:find ":%d+: $" then
      node.values[index] = value:gsub("^.*[/\\]", "")
    end
  end
end

types.table = {
  fields = { items = "value[]?", keys = "value[]?", values = "value[]?", metatable = "table|class|name?" },

  read = function(flattener, node, object)
    local meta = debug.getmetatable(object)
    local items, unsaved = {}, class.is_class(meta) and meta.unsaved_fields or {}
    while rawget(object, #items + 1) ~= nil do
      items[#items + 1] = flattener:visit(rawget(object, #items + 1), node, #items + 1)
    end
    node.items = items
    flattener:visit_entries(node, object, function(key)
      return unsaved[key] or math.type(key) == "integer" and items[key] ~= nil
    end)
    if flattener.is_copy then
      node.container = flattener:visit(container_metadata.get(object), node, { label = "container" })
    elseif rawget(object, "where") then
      strip_directory(node)
    end
    if meta then
      node.metatable = flattener.is_copy and flattener:share(meta)
        or flattener:visit(meta, node, { label = "metatable" })
    end
  end,

  create = function()
    return {}
  end,

  -- A loaded metatable is still empty, so Lua never runs a `__gc` that comes from a file.
  attach = function(builder, node, object)
    local meta = builder:get(node.metatable)
    if meta ~= nil and type(meta) ~= "table" then
      errors.raise_expected("a table's metatable", "a table", meta)
    end
    debug.setmetatable(object, meta)
    if node.container then
      container_metadata.attach(object, builder:get(node.container))
    end
  end,

  fill = function(builder, node, object)
    for key in next, object do
      rawset(object, key, nil)
    end
    for index, item in ipairs(node.items or {}) do
      rawset(object, index, builder:get(item))
    end
    builder:set_entries(node, object)
  end,
}

local SET_BY_EXTEND = { class = true, class_name = true, super = true }
local MAX_INHERITANCE_DEPTH = 100
local DEPTH_ERROR = ("a class and the script's classes that it extends exceed the limit of %d"):format(
  MAX_INHERITANCE_DEPTH
)

--- Only a class's `create` recurses into its own node type, so this bounds the recursion of a rebuild.
---@param node shears.ObjectNode
local function check_inheritance(node)
  local base = node
  for _ = 1, MAX_INHERITANCE_DEPTH do
    base = base.super
    if base == node then
      errors.fail("class %s extends itself", node.name)
    elseif base.kind ~= "class" then
      return
    end
  end
  errors.fail("%s", DEPTH_ERROR)
end

types.class = {
  fields = { name = "string", super = "class|name", keys = "value[]?", values = "value[]?" },
  is_code = true,

  read = function(flattener, node, object)
    if class.library_classes[object] then
      flattener:reject(node, nil, "two private classes of shears have the name " .. object.class_name)
    end
    local base, depth = object, 0
    while not class.library_classes[base] do
      base, depth = rawget(base, "super"), depth + 1
    end
    if depth > MAX_INHERITANCE_DEPTH then
      flattener:reject(node, nil, DEPTH_ERROR)
    end
    node.name, node.super = object.class_name, flattener:visit(object.super, node, "super")
    flattener:visit_entries(node, object, function(key, value)
      local is_metamethod = type(key) == "string" and key:sub(1, 2) == "__"
      return SET_BY_EXTEND[key] or is_metamethod and rawequal(rawget(base, key), value)
    end)
  end,

  -- The script's classes are still empty, so this `extend` is the library's.
  create = function(builder, node)
    check_inheritance(node)
    local super = builder:get(node.super)
    if not class.is_class(super) then
      errors.raise_expected("class " .. node.name, "to extend a class", super)
    end
    return super:extend(node.name)
  end,

  fill = function(builder, node, object)
    for key, value in pairs(builder:set_entries(node, {})) do
      rawset(object, key, SET_BY_EXTEND[key] and rawget(object, key) or value)
    end
  end,
}

types.plan = {
  fields = { bytes = "string" },
  read = function(_, node, object)
    node.bytes = plan.to_bytes(object)
  end,
  create = function(_, node)
    return plan.from_bytes(node.bytes, "a plan")
  end,
}

return types
