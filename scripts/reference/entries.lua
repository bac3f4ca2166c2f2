-- Describes the library's namespaces, classes and declared types, each as a tree of entries.
local class = require "shears.base.class"
local core = require "shears.core"
local maps = require "shears.base.maps"
local parameters = require "reference.parameters"
local sh = require "shears"
local signatures = require "reference.signatures"
local sources = require "reference.sources"
local tensor = require "shears.tensor"

---@class reference.Entry
---@field kind "namespace"|"class"|"type"|"alias"|"function"|"value" "type": a class with no name under `sh`
---@field name string
---@field path string as in "sh.nn.Linear", or "Linear:forward"
---@field text string
---@field example string[]?
---@field file string? the source file that documents it, or should
---@field hidden boolean?
---@field type string? the type of a value, or the annotation name of a class or type
---@field aliased_type string? for an alias
---@field is_field boolean? an instance field, declared only by `@field`
---@field optional boolean? for a field
---@field params reference.Item[]? of a function, or of a class's constructor
---@field returns reference.Item[]?
---@field by_name boolean? any argument may be passed by name in a trailing table
---@field is_method boolean?
---@field inherited boolean? `text` comes from the overridden member
---@field parent string? the type that it extends
---@field operators string[]?
---@field members reference.Entry[]?

local entries = {}
local find_by_name = signatures.find_by_name
local describe_value

-- The keys that `shears.base.class` sets in every class.
local CLASS_INTERNALS = { class = true, class_name = true, super = true, init = true }

---@param comments reference.Comment[]
---@param predicate fun(comment: reference.Comment): any
---@return reference.Comment?
local function find_first(comments, predicate)
  for _, comment in ipairs(comments) do
    if predicate(comment) then
      return comment
    end
  end
end

---@param kind string
---@param name string
---@param path string
---@param comments reference.Comment[]
---@return reference.Entry
local function new_entry(kind, name, path, comments)
  local doc_comment = find_first(comments, function(comment)
    return comment.text ~= "" or comment.hidden
  end)
  return {
    kind = kind,
    name = name,
    path = path,
    text = doc_comment and doc_comment.text or "",
    example = doc_comment and doc_comment.example,
    file = (doc_comment or comments[1] or {}).file,
    hidden = name:find "^_" ~= nil or doc_comment and doc_comment.hidden,
  }
end

---@param value any
---@param name string
---@param path string
---@param owner table
---@return reference.Entry
local function describe_member(value, name, path, owner)
  local comments = sources.find_comments(value, name, owner)
  local entry = new_entry(type(value) == "function" and "function" or "value", name, path, comments)
  if entry.kind == "function" then
    signatures.fill_entry(entry, comments, value, parameters.from_function(value, name))
  else
    entry.type = comments[1] and comments[1].type or type(value)
  end
  return entry
end

---@param field reference.Item
---@param path string of its class
---@param file string?
---@return reference.Entry
local function describe_field(field, path, file)
  return {
    kind = "value",
    name = field.name,
    path = path .. "." .. field.name,
    text = field.description,
    file = file,
    hidden = field.hidden or field.name:find "^_" ~= nil,
    type = field.type,
    optional = field.optional,
    is_field = true,
  }
end

---Adds `member` to `entry`, or merges it into the existing member of the same name.
---@param entry reference.Entry
---@param member reference.Entry
local function add_member(entry, member)
  local existing = find_by_name(entry.members, member.name)
  if not existing then
    table.insert(entry.members, member)
  elseif existing.text == "" then
    existing.text, existing.hidden = member.text, existing.hidden or member.hidden
  end
  if existing and existing.kind == "value" and member.kind == "value" then
    existing.type = member.type
  end
end

---Adds the fields and methods that a `@class` declares.
---@param entry reference.Entry
---@param declaration reference.Comment
local function add_declared_members(entry, declaration)
  for _, field in ipairs(declaration.fields) do
    add_member(entry, describe_field(field, entry.path, declaration.file))
  end
  for _, comment in ipairs(sources.find_methods(declaration)) do
    local name = next(comment.names) --[[@as string]]
    if not CLASS_INTERNALS[name] then
      local method = new_entry("function", name, entry.path .. "." .. name, { comment })
      signatures.fill_entry(method, { comment })
      add_member(entry, method)
    end
  end
end

---Whether `value` is a function directly under `sh`, which is then its only public name.
---@param value any
---@return boolean
local function is_top_level_function(value)
  for _, member in next, sh do
    if member == value then
      return type(value) == "function"
    end
  end
  return false
end

---Adds a class table's own members.
---@param entry reference.Entry
---@param owner table
local function add_own_members(entry, owner)
  for _, name in ipairs(maps.sorted_keys(owner)) do
    local value, path = rawget(owner, name), entry.path .. "." .. name
    value = class.guarded_methods[value] or value
    if entry.kind == "namespace" or not (CLASS_INTERNALS[name] or name:find "^__") then
      local member = describe_value(value, name, path, owner)
      member.hidden = member.hidden or (entry.kind == "class" and is_top_level_function(value))
      add_member(entry, member)
    end
  end
end

---The public name of each class that has one.
---@type table<table, string>
local class_paths = {}

---@param namespace table
---@param path string
local function find_classes(namespace, path)
  for _, name in ipairs(maps.sorted_keys(namespace)) do
    local value = namespace[name]
    if class.is_class(value) then
      class_paths[value] = class_paths[value] or path .. "." .. name
    elseif type(value) == "table" then
      find_classes(value, path .. "." .. name)
    end
  end
end

---Returns the `@class` comment of a class table.
---@param value table
---@return reference.Comment?
local function find_declaration(value)
  local name = (class_paths[value] or value.class_name):match "[^.]*$"
  local function is_class_declaration(comment)
    return comment.type_name and comment.variable
  end
  return find_first(sources.find_comments(value, name), is_class_declaration)
    or find_first(sources.find_comments(value, value.class_name), is_class_declaration)
end

---@param value table a class
---@return string
local function get_type_name(value)
  local declaration = find_declaration(value)
  return declaration and declaration.type_name or (class_paths[value]:gsub("^sh", "shears"))
end

---Describes a class, including the members of its non-public base classes.
---@param value table
---@param name string
---@param path string
---@param owner table
---@return reference.Entry
local function describe_class(value, name, path, owner)
  local comments = sources.find_comments(value, name, owner)
  local constructor = sources.find_comments(value.init, "init", value)
  local entry = new_entry("class", name, path, comments)
  table.move(comments, 1, #comments, #constructor + 1, constructor)
  signatures.fill_entry(
    entry,
    constructor,
    value.init,
    parameters.from_function(value.init, value.class_name)
  )
  entry.members, entry.is_method, entry.returns = {}, false, {}
  if not class_paths[value] then
    return entry
  end
  entry.type, entry.operators = get_type_name(value), (find_declaration(value) or {}).operators
  local base = value
  repeat
    add_own_members(entry, base)
    local declaration = find_declaration(base)
    if declaration then
      add_declared_members(entry, declaration)
    end
    base = base.super
  until class_paths[base] or base == class.Object
  entry.parent = class_paths[base] and get_type_name(base) or "shears.Object"
  return entry
end

---Whether `value` is a table of functions or classes. Tables nested in a class's field, such as the criteria
---of `sh.Pruner`, count as values.
---@param value any
---@param path string
---@return boolean
local function is_namespace(value, path)
  if type(value) == "table" and not path:find "%.%u%w*%.[%w_]+%." then
    for _, member in next, value do
      if type(member) == "function" or class.is_class(member) then
        return true
      end
    end
  end
  return false
end

---Adds the names of `sh` that `namespace` resolves through `__index`, such as `sh.nn.utils.prune`.
---@param entry reference.Entry
---@param namespace table
local function add_forwarded_members(entry, namespace)
  for _, name in ipairs(maps.sorted_keys(sh)) do
    local _, value = pcall(function()
      return not tensor.functions[name] and namespace[name]
    end)
    if value == sh[name] and rawget(namespace, name) == nil then
      local kind = type(value) == "table" and "shears." .. name or "function"
      local field = { name = name, type = kind, description = ("The same as `sh.%s`."):format(name) }
      add_member(entry, describe_field(field, entry.path, entry.file))
    end
  end
end

---@param value any
---@param name string
---@param path string
---@param owner table
---@return reference.Entry
function describe_value(value, name, path, owner)
  if class.is_class(value) then
    return describe_class(value, name, path, owner)
  end
  local entry = describe_member(value, name, path, owner)
  if not entry.hidden and is_namespace(value, path) then
    entry.kind, entry.type, entry.members = "namespace", path:gsub("^sh", "shears"), {}
    add_own_members(entry, value)
    add_forwarded_members(entry, value)
  end
  return entry
end

---Fills in undocumented members from the operator definitions, and documents `NAME_` from `NAME`.
---@param entry reference.Entry a namespace, or the tensor's type
---@param functions table<string, any> the tensor functions; their default return type is a tensor
local function add_operators(entry, functions)
  for _, member in ipairs(entry.members) do
    if functions[member.name] and member.returns and not member.returns[1] then
      member.returns = { { name = "", type = "shears.Tensor", description = "" } }
    end
    local op_def = core.operators[member.name]
    if op_def and member.kind == "function" then
      member.text = member.text == "" and op_def.summary or member.text
      if not member.by_name and member.params[1] and member.params[1].name == "..." then
        member.params, member.by_name = parameters.from_operator(op_def), true
      end
    end
  end
  for _, member in ipairs(entry.members) do
    local out_of_place = member.text == "" and find_by_name(entry.members, member.name:match "^(.*)_$")
    local alias_target = find_by_name(entry.members, member.text:match "^Another name for `([%w_]+)`")
    if out_of_place and out_of_place.text ~= "" then
      member.text, member.inherited = ("`%s`, in place."):format(out_of_place.name), true
    end
    local template = out_of_place or alias_target
    if template and template.params then
      member.params, member.by_name, member.returns =
        { table.unpack(template.params) }, template.by_name, template.returns
    end
  end
end

---@return reference.Entry
function entries.describe_tensor()
  local declaration = sources.types["shears.Tensor"]
  local entry = new_entry("type", "Tensor", "Tensor", { declaration })
  entry.type, entry.operators, entry.members = declaration.type_name, declaration.operators, {}
  add_own_members(entry, tensor.methods)
  add_declared_members(entry, declaration)
  add_operators(entry, tensor.methods)
  for _, member in ipairs(entry.members) do
    local first_name = member.params and member.params[1] and member.params[1].name
    if first_name == "input" or (first_name and first_name ~= "..." and not member.is_method) then
      member.params = { table.unpack(member.params, 2) }
    end
    member.is_method = member.kind == "function"
  end
  return entry
end

---Describes a declared type, including the members of base types that are plain data or internal.
---@param declaration reference.Comment
---@return reference.Entry
function entries.describe_type(declaration)
  local name = declaration.type_name:gsub("^shears%.", "")
  local entry = new_entry(declaration.type and "alias" or "type", name, name, { declaration })
  entry.type, entry.aliased_type, entry.operators, entry.members =
    declaration.type_name, declaration.type, declaration.operators, {}
  local base = declaration
  repeat
    add_declared_members(entry, base)
    entry.parent, base = base.parent, sources.types[base.parent]
  until not base or (base.variable and not base.hidden)
  return entry
end

---@return reference.Entry
function entries.describe_library()
  find_classes(sh, "sh")
  local root = describe_value(sh, "sh", "sh", {})
  root.text = sources.types.shears.text
  add_operators(root, tensor.functions)
  add_operators(find_by_name(find_by_name(root.members, "nn").members, "functional"), sh.nn.functional)
  add_operators(find_by_name(root.members, "linalg"), sh.linalg)
  return root
end

return entries
