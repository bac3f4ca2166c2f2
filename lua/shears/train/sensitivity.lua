-- `sh.sensitivity`: the cost of pruning each tensor individually, at several sparsities.
local Group = require "shears.pruner.group"
local TensorTable = require "shears.mask.tensor_table"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes"
local errors = require "shears.base.errors"
local evaluate = require "shears.train.evaluate"
local evaluation = require "shears.module.evaluation"
local format_columns = require "shears.base.format_columns"
local progress = require "shears.base.progress"
local resolve_options = require "shears.pruner.resolve_options"
local scope_guard = require "shears.base.scope_guard"
local target_selection = require "shears.mask.target_selection"

---A row for each tensor, by index and by name. It prints as a table.
---@class shears.SensitivityTable: shears.TensorTable
---@field sparsities number[] one for each of a row's costs
---@field baseline number the measure of the unmodified model
---@field [integer|string] {name: string, size: integer, costs: number[]}
local SensitivityTable = TensorTable:extend("SensitivityTable")

---@return string
function SensitivityTable:__tostring()
  local lines = { { "tensor", "weights" } }
  for i, sparsity in ipairs(self.sparsities) do
    lines[1][i + 2] = ("%.4g%%"):format(100 * sparsity)
  end
  for _, row in ipairs(self) do
    local cells = { row.name, tostring(row.size) }
    for i, cost in ipairs(row.costs) do
      cells[i + 2] = ("%+.4f"):format(cost)
    end
    lines[#lines + 1] = cells
  end
  return format_columns(lines, 1)
end

local DEFAULT_SPARSITIES = { 0.5, 0.7, 0.8, 0.9, 0.95 }
local parse = arguments.create_parser("sensitivity", {
  { "model", "module" },
  { "measure", "function?" },
  { "data", "any?" },
  { "loss", "function?" },
  { "example", "tensor|array?" },
  { "sparsities", "array?" },
  { "criterion", "any", "magnitude" },
  { "pattern", "any", "unstructured" },
  { "include", "any?" },
  { "exclude", "any?" },
})

---@param model shears.Module
---@param options table
---@return fun(model: shears.Module): any
local function resolve_measure(model, options)
  if options.data and options.measure then
    errors.fail("sensitivity: expected one of the options data and measure, got both")
  elseif not (options.data or options.measure or options.example) then
    errors.fail("sensitivity: expected one of the options data, example and measure")
  elseif options.loss and not options.data then
    errors.fail("sensitivity: loss requires the option data")
  elseif options.measure then
    return options.measure
  elseif options.data then
    return function()
      return evaluate({ model = model, data = options.data, loss = options.loss }).loss
    end
  end
  local inputs, reference = core.is_tensor(options.example) and { options.example } or options.example, nil
  return function()
    local output = arguments.check("sensitivity: the model's output", model(table.unpack(inputs)), "tensor")
    reference = reference or output:clone()
    return (output - reference):norm():item() / math.max(reference:norm():item(), 1e-30)
  end
end

---@param measure function
---@param model shears.Module
---@return number
local function call_measure(measure, model)
  local value = measure(model)
  value = core.is_tensor(value) and value:numel() == 1 and value:item() or value
  if type(value) ~= "number" then
    errors.raise_expected("sensitivity: the result of measure", "a number", value)
  end
  return value
end

---A trial update of a group. It is in effect only for the running coroutine or job, and until it is closed.
---@class shears.Trial: shears.CoroutineScope
---@field group shears.PrunerGroup
---@field update shears.GroupUpdate
---@field rollback shears.ScopeGuard? nil while the update is not in effect
local Trial = {}
Trial.__index = Trial

function Trial:swap()
  local rollback <close> = self.rollback
  self.rollback = nil
  if not rollback then
    self.rollback = scope_guard.new()
    self.group:commit(self.update, self.rollback)
  end
end

function Trial:__close()
  local _ <close> = coroutine_scopes.lock()
  local _ <close> = self.rollback
  coroutine_scopes.remove(self)
end

---Prunes each target individually to each sparsity, measures the model in eval mode, and restores it. The
---cost is the increase of the loss on `data` or of `measure(model)`, or else the relative L2 change of the
---first output on `example`. `sparsities` are totals: by default 0.5, 0.7, 0.8, 0.9 and 0.95, or that of an
---N:M pattern. The other options are a Pruner's, except that criteria cannot use gradients.
---@return shears.SensitivityTable
return function(...)
  local args = parse(...)
  local model = args.model
  local measure, result = resolve_measure(model, args), SensitivityTable()
  result.sparsities, args.scope = {}, "layer"
  local pattern_sparsity = resolve_options.get_nm_sparsity(args.pattern)
  local sparsities = args.sparsities or pattern_sparsity and { pattern_sparsity } or DEFAULT_SPARSITIES
  for i, sparsity in ipairs(sparsities) do
    result.sparsities[i] = arguments.check(("sensitivity: sparsities[%d]"):format(i), sparsity, "fraction")
  end
  args.sparsity = math.max(0, table.unpack(result.sparsities))

  local _ <close> = evaluation.enter(model)
  local groups = {}
  for i, target in ipairs(target_selection.select_targets(model, args, "sensitivity")) do
    groups[i] = Group({ target }, args, "sensitivity")
    if target.meter then
      target.meter.takes_held_out = true
    end
  end
  local criterion = groups[1] and groups[1].criterion
  if type(criterion) == "string" and resolve_options.needs_gradient(criterion) then
    errors.fail('sensitivity: the criterion "%s" needs gradients, and no backward pass is run', criterion)
  end
  do
    local hook_guard <close> = scope_guard.new()
    for _, group in ipairs(groups) do
      hook_guard:add(function()
        group:detach()
      end)
      group:attach_input_hooks()
    end
    result.baseline = call_measure(measure, model)
  end

  local bar <close> = progress.start("sensitivity", #groups * #result.sparsities)
  for row, group in ipairs(groups) do
    local target, costs = group.targets[1], {}
    for i, sparsity in ipairs(result.sparsities) do
      local trial <close> = setmetatable({ group = group, update = group:plan(sparsity) }, Trial)
      do
        local _ <close> = coroutine_scopes.lock()
        coroutine_scopes.add(trial)
        trial:swap()
      end
      costs[i] = call_measure(measure, model) - result.baseline
      bar:update(bar.done + 1, target.name)
    end
    result[row] = { name = target.name, size = arrays.product(target:shape()), costs = costs }
  end
  return result
end
