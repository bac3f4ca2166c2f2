-- Fixtures of the sh.shrink tests.
local sh = require "shears"
local support = require "support"

local helpers = {}

-- Masks `positions` along `dim` of `module[key]`, in addition to its current mask.
function helpers.mask_positions(module, key, dim, positions)
  local mask = module[key]:ne(0):float():detach():clone()
  for _, position in ipairs(positions) do
    mask:narrow(dim, position, 1):zero_()
  end
  sh.prune.set_mask(module, key, mask)
end

-- Masks the weights and the bias of the channels `outputs`.
function helpers.zero_channels(layer, outputs)
  helpers.mask_positions(layer, "weight", 1, outputs)
  if layer.bias then
    helpers.mask_positions(layer, "bias", 1, outputs)
  end
end

-- Returns `tensor` without `positions` along `dim`.
function helpers.remove_positions(tensor, dim, positions)
  local is_removed, indices = {}, {}
  for _, position in ipairs(positions) do
    is_removed[position] = true
  end
  for position = 1, tensor.shape[dim] do
    if not is_removed[position] then
      indices[#indices + 1] = position - 1
    end
  end
  return tensor:detach():index_select(dim, sh.tensor(indices, "int64"))
end

function helpers.create_model(children, forward)
  local class = sh.nn.Module:extend "Net"
  class.forward = forward
  local model, names = class(), {}
  for name in pairs(children) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    model[name] = children[name]
  end
  return model
end

-- Shrinks `model` in eval mode, and checks its output on an input that differs from the example.
function helpers.shrink_and_check(model, shape)
  local x = sh.randn(shape)
  local expected = model:eval()(x):detach()
  local report = sh.shrink(model, { example = sh.zeros(shape), quiet = true })
  support.assert_close(model(x), expected, 1e-4)
  return report
end

function helpers.get_shape(tensor)
  return { table.unpack(tensor.shape) }
end

return helpers
