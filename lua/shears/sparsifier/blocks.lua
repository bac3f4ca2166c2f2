-- The mask of both norm sparsifiers: zeroes the lowest values in the lowest-scoring blocks of a matrix.
local Sparsifier = require "shears.sparsifier.sparsifier"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"

local T = require("shears.tensor").functions

local blocks = {}

---@param error_prefix string
---@param shape any
---@return integer height
---@return integer width
local function check_shape(error_prefix, shape)
  error_prefix = error_prefix .. ": sparse_block_shape"
  if not arguments.is_array(shape) or #shape ~= 2 then
    errors.raise_expected(error_prefix, "{rows, columns}", shape)
  end
  return arguments.check(error_prefix, shape[1], "size"), arguments.check(error_prefix, shape[2], "size")
end

---A norm sparsifier's `_check_config`.
---@param sparsifier shears.Sparsifier
---@param error_prefix string
---@param config table<string, any>
---@param is_user_input boolean?
function blocks.check_config(sparsifier, error_prefix, config, is_user_input)
  Sparsifier._check_config(sparsifier, error_prefix, config, is_user_input)
  if config.sparse_block_shape then
    check_shape(error_prefix, config.sparse_block_shape)
  end
end

---The parameters of a norm sparsifier's constructor, in PyTorch's order, which are also its options.
---@param norm shears.Parameter
---@return shears.Parameter[]
function blocks.get_parameters(norm)
  return {
    { "sparsity_level", "number", 0.5 },
    { "sparse_block_shape", "array", { 1, 4 } },
    { "zeros_per_block", "count?" },
    norm,
  }
end

---@param error_prefix string
---@param args table<string, any> the arguments of a constructor
---@return table<string, any>
function blocks.get_defaults(error_prefix, args)
  local height, width = check_shape(error_prefix, args.sparse_block_shape)
  return {
    sparsity_level = args.sparsity_level,
    sparse_block_shape = { height, width },
    zeros_per_block = args.zeros_per_block or height * width,
  }
end

---The tiling of a matrix. Blocks in the last row and column may be partial.
---@class shears.BlockGrid
---@field rows integer
---@field columns integer
---@field height integer
---@field width integer
---@field block_rows integer
---@field block_columns integer

---@param shape integer[]
---@param height integer
---@param width integer
---@return shears.BlockGrid
local function create_grid(shape, height, width)
  local rows = #shape > 1 and shape[1] or 1
  local columns = arrays.product(shape) // rows
  local grid =
    { rows = rows, columns = columns, height = math.min(height, rows), width = math.min(width, columns) }
  grid.block_rows, grid.block_columns = (rows - 1) // grid.height + 1, (columns - 1) // grid.width + 1
  return grid
end

---Reshapes `values` to one row per block.
---@param grid shears.BlockGrid
---@param values shears.Tensor
---@param padding number pads the partial blocks
---@return shears.Tensor
local function split_blocks(grid, values, padding)
  local matrix = values:reshape(grid.rows, grid.columns)
  local right, bottom = -grid.columns % grid.width, -grid.rows % grid.height
  if right + bottom > 0 then
    matrix = core.ops.pad(matrix, { 0, right, 0, bottom }, "constant", padding)
  end
  local tiles = matrix:reshape(grid.block_rows, grid.height, grid.block_columns, grid.width):transpose(2, 3)
  return tiles:reshape(grid.block_rows * grid.block_columns, grid.height * grid.width)
end

---The inverse of `split_blocks`. A single value per block is broadcast.
---@param grid shears.BlockGrid
---@param rows shears.Tensor
---@return shears.Tensor
local function join_blocks(grid, rows)
  local tiles = rows:expand(-1, grid.height * grid.width)
  tiles = tiles:reshape(grid.block_rows, grid.block_columns, grid.height, grid.width)
  local matrix = tiles:transpose(2, 3):reshape(grid.block_rows * grid.height, grid.block_columns * grid.width)
  return matrix:narrow(1, 1, grid.rows):narrow(2, 1, grid.columns)
end

---Returns the size of each block, or one integer if no block is partial.
---@param grid shears.BlockGrid
---@return shears.Tensor|integer
local function get_block_sizes(grid)
  if grid.rows % grid.height == 0 and grid.columns % grid.width == 0 then
    return grid.height * grid.width
  end
  local heights = (grid.rows - T.arange(grid.block_rows) * grid.height):clamp { max = grid.height }
  local widths = (grid.columns - T.arange(grid.block_columns) * grid.width):clamp { max = grid.width }
  return (heights:unsqueeze(2) * widths):reshape(-1)
end

---Computes the mask for `scores`. Blocks are ranked by their means, and ties go to the lower index.
---@param name string
---@param scores shears.Tensor its first dimension is the rows, and the others are the columns
---@param config table<string, any> sparsity_level, sparse_block_shape and zeros_per_block
---@param keeps_one_block boolean? a level below 1 leaves at least one block unmasked
---@return shears.Tensor
function blocks.compute_mask(name, scores, config, keeps_one_block)
  local level = arguments.check(name .. ": sparsity_level", config.sparsity_level, "number")
  local height, width = check_shape(name, config.sparse_block_shape)
  local zero_count =
    arguments.check(name .. ": zeros_per_block", config.zeros_per_block or height * width, "count")
  if zero_count > height * width then
    local message = "%s: zeros_per_block: expected at most %d for sparse_block_shape {%d, %d}, got %d"
    errors.fail(message, name, height * width, height, width, zero_count)
  elseif level <= 0 or zero_count == 0 or scores:numel() == 0 then
    return masks.unpack(nil, scores.shape)
  end
  local ranking = masks.create_ranking(name, scores)
  masks.drop_lowest({ ranking }, 0) -- rejects NaN, with its index

  local grid = create_grid(scores.shape, height, width)
  local block_count = grid.block_rows * grid.block_columns
  local pruned_count = masks.round(math.min(level, 1), block_count)
  if keeps_one_block and level < 1 then
    pruned_count = math.min(pruned_count, block_count - 1)
  end
  local means = split_blocks(grid, ranking.scores, 0):sum(2) / get_block_sizes(grid)
  local block_mask = masks.drop_lowest({ masks.create_ranking(name, means) }, pruned_count)[1]
  local mask = masks.unpack(block_mask, { block_count, 1 })
  if zero_count < grid.height * grid.width then
    local ranks = split_blocks(grid, ranking.scores, math.huge):argsort(2):argsort(2)
    mask = mask:logical_or(ranks:ge(zero_count))
  end
  return join_blocks(grid, mask):reshape(scores.shape)
end

return blocks
