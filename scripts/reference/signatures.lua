-- Merges a function's parameters and return values from its comments and its declared parameter list.
local annotations = require "reference.annotations"

local signatures = {}

---Returns the parameter or member called `name`.
---@param items {name: string}[]?
---@param name string?
---@return any
local function find_by_name(items, name)
  for _, item in ipairs(items or {}) do
    if item.name == name then
      return item
    end
  end
end

---@param name string
---@return reference.Item
local function new_untyped_item(name)
  return { name = name, type = "any", description = "" }
end

---Replaces the type variables of `comment` with `any`.
---@param comment reference.Comment
local function erase_generics(comment)
  for _, variable in ipairs(comment.generics) do
    for _, items in ipairs { comment.params, comment.returns } do
      for _, item in ipairs(items) do
        item.type = item.type:gsub("%f[%w_.]" .. variable .. "%f[^%w_.]", "any")
      end
    end
  end
end

---@param comment reference.Comment
---@return reference.Item[]? params nil if the comment does not specify them
---@return reference.Item[] returns
local function extract_signature(comment)
  erase_generics(comment)
  if comment.signature then
    local params, returns = annotations.split_signature(comment.signature)
    if (comment.arguments or ""):find "^self" and not find_by_name(params, "self") then
      table.insert(params, 1, new_untyped_item "self")
    end
    return params, returns[1] and returns or comment.returns
  elseif comment.arguments then
    local params = {}
    for name in comment.arguments:gmatch "[%w_.]+" do
      params[#params + 1] = find_by_name(comment.params, name) or new_untyped_item(name)
    end
    return params, comment.returns
  end
  return comment.params[1] and { table.unpack(comment.params) }, comment.returns
end

---Copies the description and type of `annotation` to `item`. An enumeration type is not overwritten.
---@param item reference.Item
---@param annotation reference.Item?
local function merge_annotation(item, annotation)
  if annotation and item.description == "" then
    item.description = annotation.description
    if annotation.type ~= "any" and not item.type:find '^"' then
      item.type = annotation.type
    end
  end
end

---Returns the parameter names from the debug information of `value`.
---@param value function?
---@return reference.Item[]
local function reflect_parameters(value)
  local params, info = {}, value and debug.getinfo(value, "u") or { nparams = 0, isvararg = true }
  for i = 1, info.nparams do
    params[i] = new_untyped_item(debug.getlocal(value --[[@as function]], i))
  end
  if info.isvararg then
    table.insert(params, new_untyped_item "...")
  end
  return params
end

---Drops `self`, and the internal parameters.
---@param entry reference.Entry
---@param params reference.Item[]
---@return reference.Item[]
local function filter_public_params(entry, params)
  local public_params = {}
  for i, param in ipairs(params) do
    if i == 1 and (param.name == "self" or param.name == "_") then
      entry.is_method = true
    elseif not param.hidden then
      public_params[#public_params + 1] = param
    end
  end
  return public_params
end

---@param params reference.Item[]?
---@return boolean
local function is_unspecified(params)
  return not params
    or (#params == 1 and params[1].name == "..." and params[1].description == "" and params[1].type == "any")
end

---Sets the parameters and return values of `entry`.
---@param entry reference.Entry
---@param comments reference.Comment[] in order of precedence
---@param value function?
---@param declared_params reference.Item[]? the source of names and defaults, if present
function signatures.fill_entry(entry, comments, value, declared_params)
  entry.params, entry.returns, entry.by_name = declared_params, {}, declared_params ~= nil
  for _, comment in ipairs(comments) do
    local params, returns = extract_signature(comment)
    params = params and filter_public_params(entry, params)
    entry.params = is_unspecified(entry.params) and params or entry.params
    entry.returns = entry.returns[1] and entry.returns or returns
    for _, item in ipairs(declared_params or {}) do
      merge_annotation(item, find_by_name(comment.params, item.name) or find_by_name(params, item.name))
    end
  end
  entry.params = entry.params or filter_public_params(entry, reflect_parameters(value))
end

signatures.find_by_name = find_by_name

return signatures
