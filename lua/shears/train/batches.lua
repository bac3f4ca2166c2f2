-- Batch iteration and the default loss, shared by training and evaluation.
local Loader = require("shears.train.data").Loader
local checks = require "shears.optim.checks"
local core = require "shears.core"
local errors = require "shears.base.errors"
local functional = require "shears.nn.functional"

local batches = {}

---Returns `options.data` if it has a `batches` method, otherwise a Loader over its tensors.
---@param caller string
---@param options {data: any, batch_size: integer?}
---@param batch_size integer the default, for a new Loader
---@param shuffle boolean for a new Loader
---@return shears.Loader
function batches.create_loader(caller, options, batch_size, shuffle)
  local data = options.data
  if type(data) ~= "table" or not data.batches then
    local tensors = checks.check_each(caller .. ": data", data, "tensor")
    return Loader(tensors, { batch_size = options.batch_size or batch_size, shuffle = shuffle })
  elseif options.batch_size then
    errors.fail("%s: batch_size cannot be combined with a loader, which has its own", caller)
  end
  return data
end

---Returns the number of batches per epoch, or nil if it is unknown.
---@param loader shears.Loader
---@return integer?
function batches.get_count(loader)
  return #loader > 0 and #loader or nil
end

---@class shears.Batch
---@field inputs shears.Tensor[]
---@field target shears.Tensor?
---@field size integer the number of examples

---@param ... any the results of the loader's iterator
---@return shears.Batch? batch nil at the end of the pass
local function create_batch(...)
  local inputs = { ... }
  if inputs[1] == nil then
    return nil
  end
  local target = #inputs > 1 and table.remove(inputs) or nil
  return { inputs = inputs, target = target, size = core.is_tensor(inputs[1]) and inputs[1].shape[1] or 1 }
end

---Returns an iterator over the batches of one epoch.
---@param loader shears.Loader
---@return fun(): shears.Batch?
function batches.iterate(loader)
  local iterator, state, control = loader:batches()
  return function()
    local batch = create_batch(iterator(state, control))
    control = batch and batch.inputs[1]
    return batch
  end
end

local SUM_TOLERANCE <const> = 0.02 -- probabilities may have been rounded

---Returns the reason why cross-entropy does not apply to `output` and `target`, or nil if it does.
---@param output shears.Tensor
---@param target any
---@return string?
local function find_mismatch(output, target)
  local class_dim = math.min(#output.shape, 2)
  if target == nil then
    return "the batch has no target"
  elseif core.is_tensor(target) and target.dtype:find "float" and target:numel() > 0 then
    local are_probabilities = class_dim > 0
      and target.shape == output.shape
      and target:min():item() >= 0
      and (target:float():sum(class_dim) - 1):abs():max():item() <= SUM_TOLERANCE
    if not are_probabilities then
      return "the targets are neither int64 labels nor probabilities that sum to 1"
    end
  end
  return output.shape[class_dim] == 1 and "the model has one output, for which it is always 0" or nil
end

---Returns `loss` or, if it is nil, a cross-entropy that rejects data that is not a classification task.
---@param caller string
---@param loss shears.Loss?
---@return shears.Loss
function batches.resolve_loss(caller, loss)
  checks.reject_class(caller .. ": loss", loss)
  return loss
    or function(output, target)
      local reason = core.is_tensor(output) and find_mismatch(output, target)
      if reason then
        local message = "%s: the default loss is cross-entropy, but %s: pass the option loss, "
          .. "such as sh.nn.functional.mse_loss"
        errors.fail(message, caller, reason)
      end
      return functional.cross_entropy(output, target)
    end
end

---Returns the result of a loss function as a number.
---@param caller string
---@param loss any
---@return number
function batches.get_loss_value(caller, loss)
  if not core.is_tensor(loss) or loss:numel() ~= 1 then
    errors.raise_expected(caller .. ": the result of loss", "a tensor of one element", loss)
  end
  return loss:item()
end

return batches
