-- Checkpoints: safetensors files whose metadata holds a graph of objects, a version and a checksum.
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"

local VERSION_KEY, GRAPH_KEY, CHECKSUM_KEY = "shears.version", "shears.graph", "shears.checksum"
local VERSION = 1

---Internal.
---@class shears.CheckpointFormat: shears.Format
local checkpoint =
  { name = "checkpoint", extensions = { ".shears" }, save_options = { { "metadata", "table?" } } }

---Whether `metadata` is a checkpoint's. One key suffices, so that corruption of another is detected.
---@param metadata table<string, string>
---@return boolean
function checkpoint.is_checkpoint(metadata)
  return (metadata[VERSION_KEY] or metadata[GRAPH_KEY] or metadata[CHECKSUM_KEY]) ~= nil
end

---@param path string
---@param metadata table
function checkpoint.check_metadata(path, metadata)
  for key in pairs(metadata) do
    if type(key) == "string" and key:find "^shears%." then
      errors.fail('%s: metadata: %s: keys that start with "shears." are reserved', path, key)
    end
  end
end

---Writes an object graph from serialize/flatten.lua.
---@param graph shears.ObjectGraph
---@param path string
---@param extra table<string, string>? additional metadata
function checkpoint.write(graph, path, extra)
  local metadata = {
    [VERSION_KEY] = tostring(VERSION),
    [GRAPH_KEY] = require("shears.serialize.codec").encode(graph),
    [CHECKSUM_KEY] = "00000000",
  }
  maps.merge(metadata, extra or {})
  core.write_safetensors(path, graph.arrays, metadata, true)
end

---Issues each distinct warning of `graph` once.
---@param graph shears.ObjectGraph
function checkpoint.issue_warnings(graph)
  local issued = {}
  for _, warning in ipairs(graph.warnings) do
    if not issued[warning] then
      errors.warn("%s", warning)
    end
    issued[warning] = true
  end
end

---@param value any
---@param path string
---@param options {metadata: table<string, string>?}
function checkpoint.save(value, path, options)
  checkpoint.check_metadata(path, options.metadata or {})
  local graph = require "shears.serialize.flatten"(value, path)
  checkpoint.issue_warnings(graph)
  checkpoint.write(graph, path, options.metadata)
end

---Calls `body`, and prefixes its error message with `path`.
---@param path string
---@param body function
---@param ... any
---@return any
function checkpoint.call_with_path(path, body, ...)
  local ok, result = pcall(body, ...)
  if not ok and type(result) == "string" and result ~= "interrupted" then
    errors.fail("%s: cannot load the checkpoint: %s", path, (result:gsub("^[^\n]-:%d+: ", "", 1)))
  elseif not ok then
    error(result, 0)
  end
  return result
end

---Verifies a checkpoint file and decodes its object graph.
---@param file userdata
---@param path string
---@param arrays table<string, shears.Tensor>
---@param metadata table<string, string> the reserved keys are removed from it
---@return shears.ObjectGraph
function checkpoint.read(file, path, arrays, metadata)
  local version = tonumber((metadata[VERSION_KEY] or ""):match "^%d+$" or "")
  if version and version > VERSION then
    local message =
      "%s: the checkpoint has format version %s, and this shears reads up to version %d; it needs a newer shears"
    errors.fail(message, path, metadata[VERSION_KEY], VERSION)
  end
  core.verify_checkpoint_crc(file)
  local text = metadata[GRAPH_KEY]
  if version ~= VERSION or not text then
    errors.fail("%s: the checkpoint is damaged: it has no %s", path, text and "known version" or "graph")
  end
  metadata[VERSION_KEY], metadata[GRAPH_KEY], metadata[CHECKSUM_KEY] = nil, nil, nil
  return checkpoint.call_with_path(path, require("shears.serialize.codec").decode, text, arrays)
end

---Describes `node` if it is code. Lua's standard functions count, since a graph could call `load` on a
---string.
---@param node shears.ObjectNode
---@return string?
local function describe_code(node)
  if node.kind == "code" then
    return ("a Lua function (from %s:%d)"):format(node.chunk:sub(2), node.line)
  elseif node.kind == "name" and node.name:find "^lua:" and not node.name:find "^lua:math%." then
    return "Lua's " .. node.name:sub(5)
  end
  return node.kind == "globals" and "the globals of Lua functions" or nil
end

---Reads a checkpoint file and rebuilds the saved value.
---@param file userdata
---@param path string
---@param arrays table<string, shears.Tensor>
---@param metadata table<string, string>
---@param options {code: boolean}
---@return any value
---@return shears.Capture[]
function checkpoint.rebuild(file, path, arrays, metadata, options)
  local graph = checkpoint.read(file, path, arrays, metadata)
  for _, node in ipairs(graph.nodes) do
    local code = not options.code and describe_code(node)
    if code then
      errors.fail("%s: the checkpoint contains %s, which code = false rejects", path, code)
    end
  end
  local value = checkpoint.call_with_path(path, require "shears.serialize.rebuild", graph, {})
  return value, require "shears.serialize.captures"(graph)
end

return checkpoint
