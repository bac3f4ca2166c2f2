-- `sh.sparsity`: counts a model's zero weights, masked or not.
local TensorTable = require "shears.mask.tensor_table"
local arguments = require "shears.base.arguments"
local format_columns = require "shears.base.format_columns"
local masks = require "shears.mask.masks"
local target_selection = require "shears.mask.target_selection"

---@alias shears.SparsityRow {name: string, shape: integer[], size: integer, zeros: integer, sparsity: number}

---One row per tensor, indexed by position and by name. It prints as a table.
---@class shears.SparsityTable: shears.TensorTable
---@field [integer|string] shears.SparsityRow
local SparsityTable = TensorTable:extend("SparsityTable")

---Starts on a new line, so that the columns line up in `print(sh.sparsity(model))`.
---@return string
function SparsityTable:__tostring()
  local lines = { { "tensor", "shape", "weights", "zeros", "sparsity" } }
  for _, row in ipairs(self) do
    local shape, percent = "[" .. table.concat(row.shape, ", ") .. "]", ("%.1f%%"):format(100 * row.sparsity)
    lines[#lines + 1] = { row.name, shape, tostring(row.size), tostring(row.zeros), percent }
  end
  return "\n" .. format_columns(lines, 2)
end

---Returns the fraction of zeros in the default targets of a module or tensor table, and one row per tensor.
---@param model shears.Module|table<string, shears.Tensor>
---@param options {include: shears.Selectors?, exclude: shears.Selectors?}?
---@return number sparsity
---@return shears.SparsityTable tensors
local function sparsity(model, options)
  options = arguments.parse_options("sparsity", options, { { "include", "any?" }, { "exclude", "any?" } })
  local rows, total_zeros, total = SparsityTable(), 0, 0
  for i, target in ipairs(target_selection.select_measurable_targets(model, options, "sparsity")) do
    local weight = target.weight
    local size = weight:numel()
    local zeros = size - masks.count_kept(masks.pack(weight), size)
    local fraction = zeros / math.max(size, 1)
    rows[i] = { name = target.name, shape = weight.shape, size = size, zeros = zeros, sparsity = fraction }
    total_zeros, total = total_zeros + zeros, total + size
  end
  return total_zeros / math.max(total, 1), rows
end

return sparsity
