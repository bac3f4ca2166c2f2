-- Resource limits for PyTorch forwards. A small file can describe unbounded work.
local Graph = require "shears.graph.graph"
local fail = require("shears.base.errors").fail

local limits = {
  MAX_SOURCE_BYTES = 1 << 24, -- of all the code in a file
  MAX_DEPTH = 50, -- of expressions, blocks, calls, modules and containers
  MAX_MEMBERS = 200000, -- modules, tensors and other attributes
  MAX_PATH_LENGTH = 1000, -- of a member's dotted name
  MAX_MEMORY = 1 << 30, -- bytes of tensors during loading, plus MEMORY_PER_BYTE per file byte
  MEMORY_PER_BYTE = 32,
  MAX_STEPS = 4000000, -- expressions, statements and container elements in one call
  MAX_OPERATOR_CALLS = Graph.MAX_NODES, -- on tensors, in one call
  MAX_LENGTH = 100000, -- of a list or a string; well below Lua's limit on call arguments
}

---@param what string the items, in the plural
---@param count number
---@param limit integer
function limits.check(what, count, limit)
  if count > limit then
    fail("the limit on %s is %d, got %s", what, limit, count)
  end
end

return limits
