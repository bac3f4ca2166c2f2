-- Resource limits for ONNX files. A small file can describe unbounded work, and loading performs some of it:
-- constant folding, and runs on sample inputs.
local Graph = require "shears.graph.graph"
local core = require "shears.core"
local fail = require("shears.base.errors").fail

local limits = {
  MAX_DEPTH = 100, -- of messages; a subgraph takes three levels
  MAX_NODES = Graph.MAX_NODES,
  MAX_CALL_DEPTH = 32, -- of the functions that a file defines
  MAX_LOOP_NODES = 1000000, -- that one run of a loop executes, with the loops inside it
  MAX_MESSAGES = 2000000,
  MAX_FIELDS = 5000000,
  MAX_LIST_LENGTH = 100000, -- well below Lua's limit on call arguments
  MAX_RESIZE = 1 << 22, -- the size of a dimension in Resize, whose taps are computed in Lua for each position
  MAX_MEMORY = 1 << 30, -- bytes of tensors during loading, plus MEMORY_PER_BYTE per file byte
}

local MEMORY_PER_BYTE = 32 -- an int8 weight is converted to float, permuted, and copied into its layer

---@param what string the items, in the plural
---@param count integer
function limits.check_list(what, count)
  if count > limits.MAX_LIST_LENGTH then
    fail("the limit on %s is %d, got %d", what, limits.MAX_LIST_LENGTH, count)
  end
end

---A file that is being loaded. Until it is closed, tensor memory is limited in proportion to the file size.
---@class shears.onnx.Source
---@field path string
---@field memory_limit integer
---@field saved_limit integer the limit to restore
---@field files table<string, boolean> the files whose sizes have raised the limit
local Source = {}
Source.__index = Source

---Raises the memory limit by the size of an external data file, once per `path`.
---@param path string
---@param size integer
function Source:add_file(path, size)
  if not self.files[path] then
    self.files[path], self.memory_limit = true, self.memory_limit + MEMORY_PER_BYTE * size
    core.set_loading_limit(self.memory_limit)
  end
end

function Source:__close()
  core.set_loading_limit(self.saved_limit)
end

---@param path string
---@param size integer
---@return shears.onnx.Source
function limits.open_source(path, size)
  local limit = core.get_memory_usage() + limits.MAX_MEMORY + MEMORY_PER_BYTE * size
  local source = setmetatable({ path = path, memory_limit = limit, saved_limit = 0, files = {} }, Source)
  source.saved_limit = core.set_loading_limit(limit)
  return source
end

return limits
