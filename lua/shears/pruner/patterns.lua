-- The built-in patterns, which group weights into units or exempt them from pruning.
local argument_checks = require "shears.pruner.argument_checks"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local get_block_stride = require "shears.pruner.get_block_stride"

local Generator = require("shears.tensor.generator").Generator
local T = require("shears.tensor").functions

---A pattern returns `units` or `spared`, in a shape that broadcasts to the weight's, or neither.
---@class shears.Arrangement
---@field units shears.Tensor? int64: the 0-based index of each weight's unit; a unit is pruned as a whole
---@field spared shears.Tensor? bool: weights that are kept, even if the sparsity is then not reached

---Groups weights into units, or exempts some from pruning.
---@alias shears.Pattern fun(target: shears.Target, scores: shears.Tensor): shears.Arrangement?

local patterns = {}

local ZERO_WEIGHT_SCORE = -0x1p127 -- below any nonzero weight's, and above a masked weight's

---Single weights.
---@type shears.Pattern
function patterns.unstructured() end

---Returns the ascending order of each row. If many rows tie at the threshold, ties are in pseudorandom order, since
---index order would empty the same columns in every row.
---@param groups shears.Tensor
---@param drop_count integer per row
---@return shears.Tensor
local function sort_groups(groups, drop_count)
  local order = groups:argsort(2)
  if drop_count < 1 then
    return order
  end
  local dropped, kept = table.unpack(groups:gather(2, order:narrow(2, drop_count, 2)):unbind(2))
  if (dropped:eq(kept) & kept:gt(ZERO_WEIGHT_SCORE)):sum():item() <= core.MAX_ORDERED_TIES then
    return order
  end
  local shuffle = core.ops.uniform(groups, 0, 1, Generator(0).state):argsort(2)
  return shuffle:gather(2, groups:gather(2, shuffle):argsort(2))
end

---Keeps the best `n` of each `m` consecutive inputs of an output. A shorter last group also keeps `n`.
---@param target shears.Target
---@param scores shears.Tensor
---@param n integer
---@param m integer
---@return shears.Arrangement
function patterns.n_of_m(target, scores, n, m)
  n, m = arguments.check("n_of_m: n", n, "size"), arguments.check("n_of_m: m", m, "size")
  scores = T.where(target.weight:eq(0), ZERO_WEIGHT_SCORE, scores)
  local matrix = target:matrix(target.regrows and scores or T.where(target.mask, scores, -math.huge))
  local outputs, inputs = matrix.shape[1], matrix.shape[2]
  m = math.min(m, inputs)
  local groups = T.cat({ matrix, T.full({ outputs, -inputs % m }, -math.huge) }, 2):reshape(-1, m)
  local ranks = sort_groups(groups, m - n):argsort(2):reshape(outputs, -1):narrow(2, 1, inputs)
  return { spared = target:unmatrix(ranks:ge(m - n)) }
end

---@param target shears.Target
---@param height integer
---@param width integer
---@param stride integer between the inputs of a block
---@return shears.Arrangement
local function group_blocks(target, height, width, stride)
  local outputs, inputs = target:matrix_shape()
  local gate_size, channel_count = outputs // target.gates, inputs // stride
  local block_rows, block_columns = (gate_size - 1) // height + 1, ((channel_count - 1) // width + 1) * stride
  local row = T.arange(target.gates):reshape(-1, 1) * block_rows + T.arange(gate_size):floor_divide(height)
  local column = T.arange(channel_count):floor_divide(width):reshape(-1, 1) * stride + T.arange(stride)
  return { units = target:unmatrix(row:reshape(-1, 1) * block_columns + column:flatten()) }
end

---Blocks of `height` outputs by `width` inputs, truncated at the edges and at the end of each gate. In a
---convolution, a `width` that is a multiple of 4 counts input channels at one kernel position.
---@param target shears.Target
---@param scores shears.Tensor
---@param height integer
---@param width integer
---@return shears.Arrangement
function patterns.blocks(target, scores, height, width) -- luacheck: no unused args
  height = arguments.check("blocks: height", height, "size")
  width = arguments.check("blocks: width", width, "size")
  return group_blocks(target, height, width, get_block_stride(target, width))
end

---@param target shears.Target
---@param pattern string
---@return integer size the number of weights that connect one input channel to one output
local function get_kernel_size(target, pattern)
  local shape = target:shape()
  if #shape < 2 then
    errors.fail('%s: the pattern "%s" expects two or more dimensions, got %d', target.name, pattern, #shape)
  end
  return arrays.product(shape, 3)
end

---All the weights of an output: a row, or a convolution's filter.
---@type shears.Pattern
function patterns.rows(target)
  get_kernel_size(target, "rows")
  return group_blocks(target, 1, math.maxinteger, 1)
end

---All the weights of an input, or of an input channel; in a recurrent layer, gate by gate.
---@type shears.Pattern
function patterns.columns(target)
  return group_blocks(target, math.maxinteger, get_kernel_size(target, "columns"), 1)
end

---The weights that connect one input channel to one output. In a matrix these are single weights.
---@type shears.Pattern
function patterns.kernels(target)
  return group_blocks(target, 1, get_kernel_size(target, "kernels"), 1)
end

argument_checks.wrap_all(patterns, argument_checks.check_pattern)

return patterns
