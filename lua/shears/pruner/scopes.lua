-- The built-in scopes, which partition the weights into pools that are ranked together.
local argument_checks = require "shears.pruner.argument_checks"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"

---Weights that are ranked together, and their combined sparsity.
---@class shears.Pool
---@field targets shears.Target[] the tensors to rank together
---@field sparsity number the fraction of their weights to mask
---@field rows [integer, integer]? restricts each target to these outputs: {first, count}

---Partitions the targets' weights into pools.
---@alias shears.Scope fun(targets: shears.Target[], sparsity: any): shears.Pool[]

---@type table<string, shears.Scope>
local scopes = {}

---Each tensor separately.
function scopes.layer(targets, sparsity)
  local pools = {}
  for i, target in ipairs(targets) do
    pools[i] = { targets = { target }, sparsity = sparsity }
  end
  return pools
end

---All tensors together.
function scopes.global(targets, sparsity)
  return { { targets = targets, sparsity = sparsity } }
end

---Each gate of a recurrent layer separately, with one sparsity or an array of one per gate.
function scopes.gate(targets, sparsity)
  local pools = {}
  for _, target in ipairs(targets) do
    local gates, per_gate = target.gates, type(sparsity) == "table" and sparsity or nil
    if per_gate and #per_gate ~= gates then
      errors.fail("%s: expected one sparsity per gate (%d), got %d", target.name, gates, #per_gate)
    end
    local height = target:matrix_shape() // gates
    for gate = 1, gates do
      local rows = gates > 1 and { (gate - 1) * height + 1, height } or nil
      pools[#pools + 1] =
        { targets = { target }, rows = rows, sparsity = per_gate and per_gate[gate] or sparsity }
    end
  end
  return pools
end

---Each output separately.
function scopes.row(targets, sparsity)
  local pools = {}
  for _, target in ipairs(targets) do
    for row = 1, (target:matrix_shape()) do
      pools[#pools + 1] = { targets = { target }, rows = { row, 1 }, sparsity = sparsity }
    end
  end
  return pools
end

---Largest remainder method: splits `total` into `count`s that are proportional to `weight`, up to `size`.
---@param parts {weight: number, size: integer, index: integer, count: integer?, remainder: number?}[]
---@param total integer
local function apportion(parts, total)
  local weight_sum = 0
  for _, part in ipairs(parts) do
    weight_sum = weight_sum + part.weight
  end
  local unassigned_count = total
  for i, part in ipairs(parts) do
    local exact = total * part.weight / weight_sum
    if exact >= part.size then
      part.count = table.remove(parts, i).size
      return apportion(parts, total - part.size)
    end
    part.count, part.remainder = math.floor(exact), exact % 1
    unassigned_count = unassigned_count - part.count
  end
  table.sort(parts, function(a, b)
    return a.remainder > b.remainder or (a.remainder == b.remainder and a.index < b.index)
  end)
  for i = 1, unassigned_count do
    parts[i].count = parts[i].count + 1
  end
end

---Erdős-Rényi-Kernel: a tensor keeps weights in proportion to the sum of its dimensions, up to its size.
function scopes.erk(targets, sparsity)
  arguments.check("erk: sparsity", sparsity, "fraction")
  local parts, total, pools = {}, 0, {}
  for i, target in ipairs(targets) do
    local shape, dim_sum = target:shape(), 0
    for _, length in ipairs(shape) do
      dim_sum = dim_sum + length
    end
    parts[i] = { weight = math.max(dim_sum, 1), size = arrays.product(shape), index = i }
    total = total + parts[i].size
  end
  apportion(table.move(parts, 1, #parts, 1, {}), total - masks.round(sparsity, total))
  for i, part in ipairs(parts) do
    pools[i] = { targets = { targets[i] }, sparsity = (part.size - part.count) / math.max(part.size, 1) }
  end
  return pools
end

argument_checks.wrap_all(scopes, argument_checks.check_scope)

return scopes
