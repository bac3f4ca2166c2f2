-- Replaces pickled nn.Module objects with their state dicts, since their code is not in the file.
local arrays = require "shears.base.arrays"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local tensors = require "shears.files.tensors"

local modules = {}

local GROUPS = { "_parameters", "_buffers", "_modules" }

---Returns the attributes of a pickled module, or nil for any other value. FX and `torch.compile` pickle a module as a
---call, whose first argument is its attributes or the module that it wraps.
---@param value any
---@return table?
local function get_attributes(value)
  if container_metadata.get_kind(value) ~= "object" then
    return nil
  end
  local class = container_metadata.get(value).class or ""
  local argument = container_metadata.get(value.__args__) and value.__args__[1]
  if class:find "^torch%._dynamo%..*OptimizedModule$" then
    local children = container_metadata.new "dict"
    container_metadata.set(children, "_orig_mod", argument)
    return { _parameters = {}, _buffers = {}, _modules = children }
  end
  local attributes = class:find "^torch%.fx%." and container_metadata.get(argument) and argument or value
  for _, group in ipairs(GROUPS) do
    if container_metadata.get_kind(attributes[group]) ~= "dict" then
      return nil
    end
  end
  return attributes
end

---Adds what a quantized layer keeps outside its parameters, as its `state_dict()` does.
---@param members table
---@param attributes table
local function add_quantized_members(members, attributes)
  if type(attributes.scale) == "number" and math.type(attributes.zero_point) == "integer" then
    container_metadata.set(members, "scale", core.ops.full({}, attributes.scale, "float32"))
    container_metadata.set(members, "zero_point", core.ops.full({}, attributes.zero_point, "int64"))
  end
  for _, key in ipairs(container_metadata.get_keys(attributes)) do
    local value = attributes[key]
    if container_metadata.get_kind(value) == "object" and value.__class__ == "torch.ScriptObject" then
      local is_linear = key == "_packed_params" and container_metadata.get(value.__state__)
      container_metadata.set(members, key, is_linear and value.__state__[1] or value)
    end
  end
end

---Returns a function that gets the members of a module, or nil for any other value. An omitted member remains
---as None, so that it counts against the limit on names for each module that shares it.
---@return fun(value: any): table?
local function create_member_getter()
  local sets = {}
  return function(value)
    local attributes = get_attributes(value)
    if not attributes then
      return container_metadata.get(value) and value or nil -- the packed weights of a quantized layer
    end
    local members, list = container_metadata.new "dict", attributes._non_persistent_buffers_set
    if container_metadata.get(value).class:find "%.quantized%." then
      add_quantized_members(members, attributes)
    end
    if container_metadata.get(list) and not sets[list] then
      sets[list] = arrays.to_set(arrays.map(list, tostring))
    end
    local non_persistent = sets[list] or {}
    for _, group in ipairs(GROUPS) do
      for _, key in ipairs(container_metadata.get_keys(attributes[group])) do
        container_metadata.set(members, key, not non_persistent[key] and attributes[group][key] or nil)
      end
    end
    return members
  end
end

---Replaces the modules in the unpickled value `root`, and checks its nesting depth.
---@param root any
---@param path string
---@return any
function modules.replace(root, path)
  local wrapper, replacements, flatten = { root }, {}, tensors.create_flattener(path, create_member_getter())
  local level, depth = { wrapper }, 0
  while level[1] do
    tensors.check_depth(path, depth)
    local next_level = {}
    for _, parent in ipairs(level) do
      for key, child in pairs(parent) do
        if type(child) == "table" and not replacements[child] then
          replacements[child] = get_attributes(child) and tensors.to_dict(flatten(child), path) or child
          if replacements[child] == child then
            table.insert(next_level, child)
          end
        end
        parent[key] = type(child) == "table" and replacements[child] or child
      end
    end
    level, depth = next_level, depth + 1
  end
  return wrapper[1]
end

return modules
