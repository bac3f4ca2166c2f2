-- TorchScript archives: the weights under their `state_dict()` names, or the whole module.
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local create_handlers = require "shears.files.torch.pickle_globals"
local guard_import = require "shears.torch"
local read_pickle = require "shears.files.pickle.read"
local tensors = require "shears.files.tensors"
local torch = require "shears.files.torch"

local LAST_TRUNCATING_VERSION = 3 -- of the archive; later, `div` of integers gives floats

---Returns the names of the parameters and buffers that each class in `code` declares.
---@param code string
---@return table<string, table<string, boolean>> by the last part of the class's name
local function parse_declarations(code)
  local classes, current = {}, nil
  for line in code:gmatch "[^\n]+" do
    local class = line:match "^class ([^%s(:]+)%(Module%)"
    if class then
      current = {}
      classes[class] = current
    elseif current and (line:find "^  __parameters__ =" or line:find "^  __buffers__ =") then
      for name in line:gmatch '"([^"]*)"' do
        current[name] = true
      end
    end
  end
  return classes
end

---Returns a function that gets the state dict members of an object. The class `a.b.C` is in `code/a/b.py`.
---@param archive shears.Archive
---@return fun(value: any): table?
local function create_member_getter(archive)
  local declarations = {}
  return function(value)
    local metadata = container_metadata.get(value)
    if not metadata or metadata.kind ~= "object" then
      return metadata and value
    end
    local module, class = metadata.class:match "^(.*)%.([^.]*)$"
    local name = "code/" .. module:gsub("%.", "/") .. ".py"
    declarations[name] = declarations[name]
      or archive:has(name) and parse_declarations(archive:read(name))
      or {}
    local declared, members = declarations[name][class], container_metadata.new "dict"
    for _, key in ipairs(container_metadata.get_keys(value)) do
      -- A class with custom state, such as the packed weights of a quantized layer, keeps all members. An
      -- omitted member remains as None, so that it counts against the limit on names.
      local is_included = not declared
        or declared[key]
        or key == "__state__"
        or container_metadata.get_kind(value[key]) == "object"
      container_metadata.set(members, key, is_included and value[key] or nil)
    end
    return members
  end
end

---@param archive shears.Archive
---@return table<string, string> by the qualified name of the Python module
local function read_sources(archive)
  local sources, version = {}, archive:has "version" and tonumber(archive:read "version") or math.huge
  for _, name in ipairs(archive.names) do
    local path = name:match "^code/(.*)%.py$"
    if path then
      local text = archive:read(name)
      sources[path:gsub("/", ".")] = version > LAST_TRUNCATING_VERSION and text
        or text:gsub("torch%.div%(", "torch._div_0_3(")
    end
  end
  return sources
end

---Reads the example of a trace as zeros, since PyTorch stores only its shapes and types.
---@param archive shears.Archive
---@return any
local function read_traced_inputs(archive)
  local file <close> = archive:open "traced_inputs.pkl"
  local handlers = create_handlers(function(_, element_type, count)
    local dtype = element_type:find "float" and "float32" or element_type == "bool" and "bool" or "int64"
    return core.ops.full({ count }, 0, dtype)
  end)
  return (read_pickle(file, archive.path, 0, handlers))
end

---@type shears.Format
return {
  name = "TorchScript",
  contains = function(archive)
    return archive:has "data.pkl" and archive:has "constants.pkl"
  end,
  unpack = function(archive)
    local weights =
      tensors.create_flattener(archive.path, create_member_getter(archive))(torch.unpickle(archive, "data"))
    if not weights[1] then
      -- A frozen module stores its weights as constants, which its code names CONSTANTS.c0, CONSTANTS.c1, ...
      weights = tensors.flatten(torch.unpickle(archive, "constants"), archive.path)
      for _, leaf in ipairs(weights) do
        leaf.name = leaf.name:gsub("^%d%d?%d?%d?%d?%d?", function(position)
          return "CONSTANTS.c" .. tonumber(position) - 1
        end)
      end
    end
    return tensors.to_dict(weights, archive.path)
  end,
  unpack_module = function(archive)
    return guard_import(archive.path, core.get_file_size(archive.file), function()
      return require "shears.torch.script" {
        root = torch.unpickle(archive, "data"),
        constants = torch.unpickle(archive, "constants"),
        traced_inputs = archive:has "traced_inputs.pkl" and read_traced_inputs(archive) or nil,
        sources = read_sources(archive),
      }
    end)
  end,
}
