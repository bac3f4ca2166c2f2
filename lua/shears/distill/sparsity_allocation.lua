-- Distributes a total sparsity: the targets are ranked together, and the output layers stay dense if possible.
local arrays = require "shears.base.arrays"
local masks = require "shears.mask.masks"
local resolve_options = require "shears.pruner.resolve_options"
local target_selection = require "shears.mask.target_selection"

local sparsity_allocation = {}

---A Pruner's options for `sparsity` over all the targets. The output layers stay dense, unless they would then
---hold over half of the weights that remain, or the pattern cannot remove enough from the others.
---@param model shears.Module|table
---@param output_layers table<string, boolean> the names of the output layers' weights
---@param options {sparsity: number, pattern: any, include: any, exclude: any}
---@return table
function sparsity_allocation.allocate(model, output_layers, options)
  local pattern, sparsity = options.pattern or "unstructured", options.sparsity
  local config =
    { pattern = pattern, sparsity = sparsity, include = options.include, exclude = options.exclude }
  if pattern == "channel" then
    return config
  end
  local hidden_size, output_size, names = 0, 0, {}
  for _, target in ipairs(target_selection.select_targets(model, options, "prune")) do
    local size = arrays.product(target:shape())
    if output_layers[target.name] then
      names[#names + 1] = target.name
    end
    hidden_size, output_size =
      hidden_size + (output_layers[target.name] and 0 or size),
      output_size + (output_layers[target.name] and size or 0)
  end
  local limit = resolve_options.get_nm_sparsity(pattern)
  config.scope = limit and "layer" or "global"
  if hidden_size > 0 and output_size > 0 and sparsity <= (limit or 1) then
    local zeros = masks.round(sparsity, hidden_size + output_size)
    local max_zeros = limit and math.floor(hidden_size * limit)
      or hidden_size - (hidden_size + output_size - zeros) // 2
    local hidden_zeros = math.max(math.min(zeros, max_zeros), zeros - masks.round(sparsity, output_size))
    config.sparsity = math.min(hidden_zeros / hidden_size, limit or 1)
    local output_sparsity = math.min((zeros - hidden_zeros) / output_size, limit or 1)
    config.groups = { { include = names, sparsity = output_sparsity } }
  end
  return config
end

return sparsity_allocation
