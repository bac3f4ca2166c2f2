-- `sh.data`: batches from tensors in memory.
local Object = require("shears.base.class").Object
local arguments = require "shears.base.arguments"
local checks = require "shears.optim.checks"
local core = require "shears.core"
local errors = require "shears.base.errors"

---An iterator over one epoch of a loader. Each call returns the next batch, or nil at the end.
---@class shears.Pass: shears.Object
---@field loader shears.Loader the source of the data
---@field order shears.Tensor the row indices, in iteration order
---@field position integer the number of batches returned so far
---@overload fun(loader: shears.Loader?): any
local Pass = Object:extend "Pass"

---@param loader shears.Loader
function Pass:init(loader)
  local row_count = loader.tensors[1].shape[1]
  self.loader, self.position = loader, 0
  if loader.shuffle then
    self.order = core.ops.randperm(row_count, { generator = loader.generator })
  else
    self.order = core.ops.arange(0, row_count, 1, "int64")
  end
end

---@return shears.Tensor? ...
function Pass:__call()
  local loader = self.loader
  if self.position >= #loader then
    return nil
  end
  local offset = self.position * loader.batch_size
  local rows = self.order:narrow(1, offset + 1, math.min(loader.batch_size, self.order.shape[1] - offset))
  local batch = {}
  for index, tensor in ipairs(loader.tensors) do
    batch[index] = tensor:index_select(1, rows)
  end
  self.position = self.position + 1
  return table.unpack(batch)
end

---Splits tensors into batches along their first dimension.
---@class shears.Loader: shears.Object
---@field tensors shears.Tensor[] with the same first size
---@field batch_size integer rows in each batch
---@field shuffle boolean each pass has a new random order
---@field drop_last boolean an incomplete last batch is skipped
---@field generator any used for shuffling instead of the global generator
---@operator len: integer
local Loader = Object:extend "Loader"

local parse = arguments.create_parser("Loader", {
  { "tensors", "tensor|array" },
  { "batch_size", "size", 1 },
  { "shuffle", "boolean", false },
  { "drop_last", "boolean", false },
  { "generator", "any?" },
})

---@param ... any tensors, batch_size = 1, shuffle = false, drop_last = false, generator
function Loader:init(...)
  local args = parse(...)
  local tensors = checks.check_each("Loader: tensors", args.tensors, "tensor")
  if #tensors == 0 then
    errors.fail("Loader: expected at least one tensor")
  end
  for index, tensor in ipairs(tensors) do
    local row_count, expected = tensor.shape[1], tensors[1].shape[1]
    if not row_count then
      errors.fail("Loader: tensor %d: expected at least one dimension, got a scalar", index)
    elseif row_count ~= expected then
      errors.fail("Loader: tensor %d: expected %d rows, as in the first, got %d", index, expected, row_count)
    end
  end
  if args.generator then
    core.ops.randperm(0, { generator = args.generator }) -- validates it without advancing its state
  end
  self.tensors, self.batch_size, self.generator = tensors, args.batch_size, args.generator
  self.shuffle, self.drop_last = args.shuffle, args.drop_last
end

---The number of batches.
---@return integer
function Loader:__len()
  local row_count = self.tensors[1].shape[1]
  local has_partial_batch = row_count % self.batch_size > 0 and not self.drop_last
  return row_count // self.batch_size + (has_partial_batch and 1 or 0)
end

---Starts a pass: `for x, y in loader:batches() do`.
---@return shears.Pass
function Loader:batches()
  return Pass(self)
end

-- In `for x, y in loader do`, the only loop state is the control variable `x`, so it is the key of its pass.
-- This is per loop, not per loader, so that loops can nest.
---@type table<shears.Tensor, shears.Pass>
local active_passes = setmetatable({}, { __mode = "k" })

---@param pass shears.Pass
---@param first shears.Tensor?
---@param ... shears.Tensor
---@return shears.Tensor? ...
local function register_pass(pass, first, ...)
  if first then
    active_passes[first] = pass
  end
  return first, ...
end

---@param previous shears.Tensor?
---@return shears.Tensor? ...
function Loader:__call(_, previous)
  local pass = previous == nil and self:batches() or active_passes[previous]
  if not pass then
    errors.fail "Loader: expected to be called by a for loop; use loader:batches() to fetch batches one by one"
  end
  return register_pass(pass, pass())
end

---`for index, batch in pairs(loader) do`, where a batch is an array of tensors.
---@return fun(): integer?, shears.Tensor[]?
function Loader:__pairs()
  local pass = self:batches()
  return function()
    local batch = { pass() }
    return batch[1] and pass.position, batch
  end
end

---Rejects integer keys, since `ipairs(loader)` would otherwise silently yield no batches.
---@param key any
---@return any
function Loader:__index(key)
  if type(key) == "number" then
    errors.fail "Loader: batches cannot be indexed; write `for x, y in loader do`, or use pairs"
  end
  return getmetatable(self)[key]
end

return { Loader = Loader }
