-- The criterion "obs": the column sweep of SparseGPT (Frantar and Alistarh, 2023), then a least-squares refit
-- of each output. Weights have the shape [groups, outputs, inputs], to match the Gram matrices.
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local get_block_stride = require "shears.pruner.get_block_stride"
local linalg = require "shears.tensor.linalg"
local masks = require "shears.mask.masks"
local parse_pattern = require "shears.pruner.parse_pattern"

local T = require("shears.tensor").functions

local obs = {}

local DAMPING = 0.01 -- relative to the mean diagonal; regularizes dead and duplicate inputs
local BLOCK_SIZE = 128 -- inputs whose errors are propagated in one matrix product
local MAX_ITERATIONS = 50
local TOLERANCE = 1e-10 -- of the squared residual, relative to the squared outputs

---Runs the model on the option `example` if no inputs have been recorded.
---@param targets shears.Target[]
function obs.prepare(targets)
  local first = targets[1]
  local inputs = first:get_example_inputs()
  if inputs and first.meter and not first.meter.squares then
    local _ <close> = evaluation.enter_calibration(first.model)
    first.model(table.unpack(inputs))
  end
end

---@param target shears.Target
---@return shears.Tensor hessian [groups, inputs, inputs], damped, with a diagonal of about 1
local function compute_hessian(target)
  if not (target.meter and target.meter.pairs) then
    errors.fail('%s: "obs" needs a criterion with inputs = "pairs"', target.name)
  end
  local sums = target:get_input_sums()
  local mean = sums:diagonal(0, 2, 3):mean(2):reshape(-1, 1, 1)
  return sums / T.where(mean:gt(0), mean, 1) + T.eye(sums.shape[2]) * DAMPING
end

---The upper triangular U for which U^T U is the inverse of `hessian`.
---@param hessian shears.Tensor
---@return shears.Tensor
local function factor_inverse(hessian)
  local upper = linalg.cholesky(hessian:flip(2, 3)):flip(2, 3)
  return linalg.solve_triangular(upper, T.eye(hessian.shape[2]), { upper = true }):contiguous()
end

---@param target shears.Target
---@param values shears.Tensor in the weight's shape
---@return shears.Tensor
local function to_groups(target, values)
  return target:matrix(values):reshape(#target.meter.squares, -1, (select(2, target:matrix_shape())))
end

---@param target shears.Target
---@param values shears.Tensor
---@return shears.Tensor
local function from_groups(target, values)
  return target:unmatrix(values:reshape(target:matrix_shape()))
end

---Returns the output error of removing each weight, after compensation by the others. The errors are
---normalized to sum to 1 per tensor, which makes layers of any scale comparable.
---@param target shears.Target
---@return shears.Tensor
function obs.score(target)
  if target.weight:numel() == 0 then
    return target.weight
  end
  local hessian = compute_hessian(target)
  local weight = to_groups(target, target.weight:float())
  local scores = weight:square() / factor_inverse(hessian):square():sum(2, true)
  return from_groups(target, scores / scores:sum():clamp { min = 1e-30 })
end

---Mask reselection: in each window of `width` inputs, a band of outputs keeps the planned number of units.
---@class shears.obs.Reselection
---@field width integer
---@field unit integer the inputs per unit
---@field bands shears.Tensor the band of each output
---@field order shears.Tensor? the permutation of the inputs that makes each unit consecutive

---@param target shears.Target
---@param pattern any
---@return shears.obs.Reselection? reselection nil if the pattern's planned mask is final
local function get_reselection(target, pattern)
  local outputs, inputs = target:matrix_shape()
  local _, m = parse_pattern(pattern, ":")
  local height, unit = parse_pattern(pattern == "unstructured" and "1x1" or pattern, "x")
  if m then
    return { width = m, unit = 1, bands = T.arange(outputs) }
  elseif unit then
    local gate_bands = T.arange(outputs // target.gates):floor_divide(height)
    local bands = T.arange(target.gates):reshape(-1, 1) * (gate_bands[-1]:item() + 1) + gate_bands
    local stride, order = get_block_stride(target, unit), nil
    if stride > 1 then
      local channel_count = inputs // stride
      unit, order = math.min(unit, channel_count), T.arange(inputs):reshape(-1, stride):t():flatten()
      if channel_count % unit ~= 0 then
        return nil
      end
    end
    local width = math.max(BLOCK_SIZE // unit, 1) * unit
    return { width = width, unit = unit, bands = bands:flatten(), order = order }
  end
  return nil
end

---@param reselection shears.obs.Reselection
---@param scores shears.Tensor [groups, outputs, some inputs]
---@param planned_mask shears.Tensor bool, same shape
---@param allowed_mask shears.Tensor bool, same shape: the weights that may be kept
---@param nonzero_mask shears.Tensor bool, same shape
---@return shears.Tensor mask
local function reselect_mask(reselection, scores, planned_mask, allowed_mask, nonzero_mask)
  local width, bands = scores.shape[3], reselection.bands
  if width % reselection.unit ~= 0 then
    return planned_mask
  end
  local function sum_by_unit(values)
    local sums = values:float():reshape(#bands, -1, reselection.unit):sum(3)
    return T.zeros(bands[-1]:item() + 1, sums.shape[2]):index_add(1, bands, sums)
  end
  local dropped_counts = sum_by_unit(planned_mask):eq(0):sum(2, true)
  local unit_scores = T.where(sum_by_unit(nonzero_mask):gt(0), sum_by_unit(scores), -1)
  local ranks = T.where(sum_by_unit(allowed_mask):gt(0), unit_scores, -2):argsort(2):argsort(2)
  local mask = ranks:ge(dropped_counts):index_select(1, bands):repeat_interleave(reselection.unit, 2)
  return mask:reshape(scores.shape):logical_and(allowed_mask)
end

---Processes the inputs in order, and propagates the error of each pruned weight to the later ones.
---@param weight shears.Tensor updated in place
---@param mask shears.Tensor the planned mask, updated in place
---@param allowed_mask shears.Tensor
---@param nonzero_mask shears.Tensor the other weights stay 0, whether masked or not
---@param factor shears.Tensor
---@param reselection shears.obs.Reselection?
local function sweep_columns(weight, mask, allowed_mask, nonzero_mask, factor, reselection)
  local inputs, width = weight.shape[3], reselection and reselection.width or BLOCK_SIZE
  local block_size, pivots = math.max(BLOCK_SIZE // width, 1) * width, factor:diagonal(0, 2, 3):unsqueeze(2)
  for first = 1, inputs, block_size do
    local count = math.min(block_size, inputs - first + 1)
    local block, rows = weight:narrow(3, first, count):clone(), factor:narrow(2, first, count)
    local diagonal_block, residuals = rows:narrow(3, first, count), {}
    for column = 1, count do
      local index = first + column - 1
      if reselection and (column - 1) % width == 0 then
        local size = math.min(width, count - column + 1)
        local scores = (block:narrow(3, column, size) / pivots:narrow(3, index, size)):square()
        local window = mask:narrow(3, index, size)
        local allowed, nonzero = allowed_mask:narrow(3, index, size), nonzero_mask:narrow(3, index, size)
        window:copy_(reselect_mask(reselection, scores, window, allowed, nonzero))
      end
      local is_free = mask:narrow(3, index, 1):logical_and(nonzero_mask:narrow(3, index, 1))
      residuals[column] = T.where(is_free, 0, block:narrow(3, column, 1) / pivots:narrow(3, index, 1))
      block:sub_(residuals[column] * diagonal_block:narrow(2, column, 1))
    end
    weight:sub_(T.cat(residuals, 3):matmul(rows))
  end
end

---Fits the kept weights to the outputs of `dense`, by conjugate gradients on all outputs at once.
---@param dense shears.Tensor
---@param start shears.Tensor
---@param mask shears.Tensor
---@param hessian shears.Tensor
---@return shears.Tensor
local function solve_least_squares(dense, start, mask, hessian)
  local function dot(a, b)
    return (a * b):sum(3, true)
  end
  local function divide_or_zero(a, b)
    return T.where(b:gt(0), a / b, 0)
  end
  local preconditioner = mask:float() / hessian:diagonal(0, 2, 3):unsqueeze(2)
  local threshold = dot(dense:matmul(hessian), dense) * TOLERANCE
  local solution = T.where(mask, start, 0)
  local residual = (dense - solution):matmul(hessian)
  local direction = residual * preconditioner
  local size = dot(residual, direction)
  for _ = 1, MAX_ITERATIONS do
    if size:le(threshold):all():item() then
      break
    end
    local product = direction:matmul(hessian)
    local step_size = divide_or_zero(size, dot(direction, product))
    solution, residual = solution + direction * step_size, residual - product * step_size
    local scaled, previous = residual * preconditioner, size
    size = dot(residual, scaled)
    direction = scaled + direction * divide_or_zero(size, previous)
  end
  return solution
end

---@param target shears.Target
---@param planned_mask shears.Tensor bool
---@param pattern any
---@return shears.Tensor values
---@return shears.Tensor mask with the planned count and pattern
function obs.refit(target, planned_mask, pattern)
  masks.check_shape(planned_mask, target:shape(), target.name, "a mask")
  if not target.weight:ne(0):gt(planned_mask):any():item() then -- only zeros are masked
    return target.weight, planned_mask
  end
  local hessian, reselection = compute_hessian(target), get_reselection(target, pattern)
  local order = reselection and reselection.order
  local function to_sweep_order(values)
    return order and to_groups(target, values):index_select(3, order) or to_groups(target, values)
  end
  local function from_sweep_order(values)
    return from_groups(target, order and values:index_select(3, order:argsort(1)) or values)
  end
  hessian = order and hessian:index_select(2, order):index_select(3, order) or hessian
  local dense, mask = to_sweep_order(target.weight:float()), to_sweep_order(planned_mask):clone()
  local allowed_mask = target.regrows and T.ones_like(planned_mask) or target.mask:logical_or(planned_mask)
  local initial, nonzero_mask = dense:clone(), dense:ne(0)
  sweep_columns(
    initial,
    mask,
    to_sweep_order(allowed_mask),
    nonzero_mask,
    factor_inverse(hessian),
    reselection
  )
  local values = solve_least_squares(dense, initial, mask:logical_and(nonzero_mask), hessian)
  return from_sweep_order(values), from_sweep_order(mask)
end

return obs
