-- Runs a graph that was written for one row on many rows, in the manner of JAX's `vmap`. A value that differs
-- between rows is a `Batch`; every other value is computed once. An importer supplies the rule of each operator,
-- and `map_rows` is the fallback.
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local move_dim = require("shears.tensor.composite_helpers").move_dim
local stack = require("shears.tensor").functions.stack

local batching = {}

---The layout in which the rows are stacked along a new first dimension. In any other layout, they are
---concatenated along the dimension with that number.
local STACKED = 0
batching.STACKED = STACKED

---One tensor per row. It converts between layouts on demand, so operators that agree on one add no views.
---@class shears.import.Batch
---@field row_count integer
---@field shape integer[]? of one row; nil if the rows differ in shape
---@field layouts table<integer, shears.Tensor> the layouts that have been computed
---@field rows shears.Tensor[]?
local Batch = {}
Batch.__index = Batch

---@param value any
---@return boolean
function batching.is_batch(value)
  return getmetatable(value) == Batch
end

---@param tensor shears.Tensor
---@param layout integer
---@param row_count integer
---@return shears.import.Batch
function batching.from_tensor(tensor, layout, row_count)
  local shape = core.get_shape(tensor)
  if layout == STACKED then
    table.remove(shape, 1)
  else
    shape[layout] = shape[layout] // row_count
  end
  local batch = { row_count = row_count, shape = shape, layouts = { [layout] = tensor } }
  return setmetatable(batch, Batch)
end

---@param rows shears.Tensor[]
---@return shears.import.Batch
local function from_rows(rows)
  local batch = { row_count = #rows, shape = core.get_shape(rows[1]) }
  batch.layouts, batch.rows = {}, rows
  for _, row in ipairs(rows) do
    if not arrays.equal(row.shape, batch.shape) then
      batch.shape = nil
      break
    end
  end
  return setmetatable(batch, Batch)
end

---Returns `value` if it is a batch, and otherwise a batch that repeats it.
---@param value shears.Tensor|shears.import.Batch
---@param row_count integer
---@return shears.import.Batch
function batching.broadcast(value, row_count)
  if batching.is_batch(value) then
    return value --[[@as shears.import.Batch]]
  end
  ---@cast value shears.Tensor
  return batching.from_tensor(value:expand { row_count, table.unpack(value.shape) }, STACKED, row_count)
end

---@param batch shears.import.Batch
---@param layout integer
---@return shears.Tensor
local function convert_layout(batch, layout)
  local source = next(batch.layouts)
  if not source then
    return layout == STACKED and stack(batch.rows) or core.ops.cat(batch.rows, layout)
  elseif layout ~= STACKED then
    if
      source ~= STACKED
      and math.abs(source - layout) == 1
      and batch.shape[source] * batch.shape[layout] == 1
    then
      return core.ops.transpose(batch.layouts[source], source, layout)
    end
    return move_dim(batch:to_tensor(STACKED), 1, layout):flatten(layout, layout + 1)
  end
  local tensor = batch.layouts[source]:unflatten(source, { batch.row_count, batch.shape[source] })
  return move_dim(tensor, source, 1)
end

---Returns all rows as one tensor. They must have equal shapes.
---@param layout integer
---@return shears.Tensor
function Batch:to_tensor(layout)
  self.layouts[layout] = self.layouts[layout] or convert_layout(self, layout)
  return self.layouts[layout]
end

---@return string
function Batch:get_dtype()
  return (self.rows and self.rows[1] or select(2, next(self.layouts))).dtype
end

---@param index integer
---@return shears.Tensor
function Batch:get_row(index)
  if self.rows then
    return self.rows[index]
  elseif self.layouts[1] then
    return self.layouts[1]:narrow(1, (index - 1) * self.shape[1] + 1, self.shape[1])
  end
  return self:to_tensor(STACKED):select(1, index)
end

---Raises if the rows differ in shape.
---@param name string of the value
function Batch:check_shapes(name)
  for index, row in ipairs(self.rows or {}) do
    if row.shape ~= self.rows[1].shape then
      local message = "%s: expected one shape for all rows of a batch, got %s for row 1 and %s for row %d"
      errors.fail(message, name, self.rows[1].shape, row.shape, index)
    end
  end
end

---Calls `body` once per row, with each batch in `args` replaced by that row.
---@param body fun(args: table): shears.Tensor[]
---@param args table with their count in `n`
---@param row_count integer
---@return shears.import.Batch[] results
function batching.map_rows(body, args, row_count)
  local lists = {}
  for row = 1, row_count do
    local row_args = { n = args.n }
    for position = 1, args.n do
      local value = args[position]
      row_args[position] = batching.is_batch(value) and value:get_row(row) or value
    end
    for index, result in ipairs(body(row_args)) do
      lists[index] = lists[index] or {}
      lists[index][row] = result
    end
  end
  return arrays.map(lists, from_rows)
end

return batching
