-- `sh.Pruner`: scheduled pruning with independent options for sparsity, criterion, pattern and scope.
local Group = require "shears.pruner.group"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local resolve_options = require "shears.pruner.resolve_options"
local scope_guard = require "shears.base.scope_guard"
local stale_targets = require "shears.pruner.stale_targets"
local state = require "shears.pruner.state"
local target_selection = require "shears.mask.target_selection"
local unregistered = require "shears.module.unregistered"

---Each update prunes this fraction of the remaining weights, and regrows as many, initialized to 0.
---@class shears.Swap
---@field fraction number|shears.Schedule|(fun(step: integer): number?) the fraction to swap
---@field criterion (string|shears.Criterion)? the highest scores grow; "gradient" by default

---The pruning options of a group of targets.
---@class shears.GroupOptions: shears.Timing
---@field sparsity (shears.Sparsity|shears.Schedule|fun(step: integer): shears.Sparsity?)? the total fraction to mask
---@field criterion (string|shears.Criterion)? a name in `Pruner.criteria`, or your own; "magnitude" by default
---@field pattern (string|shears.Pattern)? "unstructured" (the default), "2:4", "16x1", "channel", "rows" and so on
---@field multiple integer? the pattern "channel" leaves widths that are multiples of this
---@field scope (string|shears.Scope)? "layer" (the default), "global", "erk", "row", "gate", or your own
---@field regrow (boolean|shears.Swap)? with true, masked weights are ranked again at each update
---@field include shears.Selectors? the targets; the default targets if omitted
---@field exclude shears.Selectors? the targets to skip

---The options of a Pruner.
---@class shears.PrunerOptions: shears.GroupOptions
---@field groups shears.GroupOptions[]? overrides for some targets; the first matching group applies
---@field example (shears.Tensor|shears.Tensor[])? inputs, for criteria and patterns that run the model
---@field state shears.StatePairs? as for `sh.shrink`: the pattern "channel" masks these channels too
---@field approximate boolean? as for `sh.shrink`: the pattern "channel" masks these channels too

local GROUP_OPTIONS = {
  { "sparsity", "any?" },
  { "criterion", "any?" },
  { "pattern", "any?" },
  { "multiple", "size?" },
  { "scope", "any?" },
  { "start", "count?" },
  { "finish", "count?" },
  { "every", "size?" },
  { "regrow", "boolean|table?" },
  { "include", "any?" },
  { "exclude", "any?" },
}
local DEFAULTS = { __index = { criterion = "magnitude", pattern = "unstructured", scope = "layer" } }
local OPTIONS = {
  { "groups", "array?" },
  { "example", "tensor|array?" },
  { "state", "table?" },
  { "approximate", "boolean?" },
  table.unpack(GROUP_OPTIONS),
}

---Prunes a model, or a table of tensors, at once or step by step. Construction changes no mask.
---@class shears.Pruner: shears.Object
---@field groups shears.PrunerGroup[] Internal
---@field steps integer the number of completed steps, which is the index of the next
---@field finished boolean whether `finish` has frozen the masks
---@overload fun(model: shears.Module|table<string, shears.Tensor>, options: shears.PrunerOptions): shears.Pruner
local Pruner = class.Object:extend("Pruner")

---Internal: identifies the class to `sh.shrink`, which is in a lower layer.
Pruner.is_pruner = true

---The built-in criteria, for use in custom ones. Each is a function of a target, or a table whose `score` is
---that function. To extend a table, copy its fields and call its `score` from your own.
Pruner.criteria = require "shears.pruner.criteria"
---The built-in patterns, for use in custom ones. `n_of_m` and `blocks` take two more integer arguments.
Pruner.patterns = require "shears.pruner.patterns"
---The built-in scopes, for use in custom ones.
Pruner.scopes = require "shears.pruner.scopes"

---Returns the targets of the `candidates` that are in `unassigned`, and removes them from it.
---@param candidates shears.Candidate[]
---@param unassigned table<shears.Candidate, boolean>
---@return shears.Target[]
local function assign_targets(candidates, unassigned)
  local targets = {}
  for _, candidate in ipairs(candidates) do
    if unassigned[candidate] then
      targets[#targets + 1], unassigned[candidate] = candidate.target, nil
    end
  end
  return targets
end

---Removes the weights that cannot be pruned from `unassigned`, lists them, and returns whether there are any.
---@param candidates shears.Candidate[]
---@param unassigned table<shears.Candidate, boolean>
---@return boolean
local function remove_unsupported(candidates, unassigned)
  local names = {}
  for _, candidate in ipairs(candidates) do
    if candidate.unsupported and unassigned[candidate] then
      names[#names + 1], unassigned[candidate] = candidate.aliases[1].name, nil
    end
  end
  if names[1] then
    local message =
      "Pruner: %s%s cannot be pruned without the model, since the parametrization or quantization is unknown"
    errors.warn(message, names[1], names[2] and (" and %d more"):format(#names - 1) or "")
  end
  return names[1] ~= nil
end

---Rejects the option `multiple` if none of `groups` uses it.
---@param multiple integer?
---@param groups shears.PrunerGroup[]
---@param error_prefix string
local function check_multiple(multiple, groups, error_prefix)
  if multiple and not next(arrays.pluck(groups, "multiple")) then
    errors.fail('%s: the option multiple requires the pattern "channel"', error_prefix)
  end
end

---@param all shears.Candidates
---@param options shears.PrunerOptions
---@return shears.PrunerGroup[]
local function create_groups(all, options)
  local included = target_selection.apply_include(all, options.include, "Pruner")
  local eligible = options.include and included or all
  local unassigned = arrays.to_set(target_selection.apply_exclude(eligible, options.exclude, "Pruner", all))
  local has_unsupported = remove_unsupported(eligible, unassigned)

  local groups, entries = {}, options.groups or {}
  for i = 1, #entries do
    local error_prefix = ("Pruner: groups[%d]"):format(i)
    local overrides = arguments.parse_options(error_prefix, entries[i], GROUP_OPTIONS)
    local selected = overrides.include
        and target_selection.apply_include(all, overrides.include, error_prefix)
      or included
    local targets = assign_targets(
      target_selection.apply_exclude(selected, overrides.exclude, error_prefix, all),
      unassigned
    )
    if #targets == 0 then
      errors.fail("%s has no tensors: its matches are excluded or in an earlier group", error_prefix)
    end
    groups[i] = Group(targets, setmetatable(overrides, { __index = options }), error_prefix)
    check_multiple(rawget(overrides, "multiple"), { groups[i] }, error_prefix)
  end

  local remaining = assign_targets(included, unassigned)
  local has_sparsity = options.sparsity or resolve_options.get_nm_sparsity(options.pattern)
  if #groups == 0 and #remaining == 0 and not has_unsupported then
    errors.fail("Pruner: nothing to prune: no default targets, or all are excluded; see `include`")
  elseif #remaining > 0 and (#groups == 0 or has_sparsity) then
    groups[#groups + 1] = Group(remaining, options, "Pruner")
  end
  check_multiple(options.multiple, groups, "Pruner")
  return groups
end

---@param model shears.Module|table<string, shears.Tensor> a module, or tensors that are zeroed in place
---@param options shears.PrunerOptions
function Pruner:init(model, options)
  if options == nil and arguments.is_plain_table(model) and model.model then -- all arguments by name
    local args = model --[[@as table]]
    model, options = args.model, maps.merge({}, args)
    options["model"] = nil
  end
  local all = target_selection.list_candidates(model, "Pruner")
  local field = arguments.is_module(model) and unregistered.find_field(model)
  if field then
    (all[1] and errors.warn or errors.fail)("Pruner: " .. unregistered.MESSAGE, field)
  end
  self.groups =
    create_groups(all, setmetatable(arguments.parse_options("Pruner", options, OPTIONS), DEFAULTS))
  self.steps, self.finished = 0, false
  local _ <close> = core.reserve_memory(#all):open()
  for _, group in ipairs(self.groups) do
    group:attach()
  end
end

---Zeroes the masked elements of bare tensors. This runs at every step, since the optimizer updates them.
---@param targets shears.Target[]
---@param undo shears.ScopeGuard cancelled once nothing can fail, since backups would double the memory
local function apply_masks(targets, undo)
  local scratch_bytes = 0
  for _, target in ipairs(targets) do
    local tensor = target.tensor_mask and target.tensor
    scratch_bytes = math.max(scratch_bytes, tensor and tensor:numel() * (tensor:element_size() + 1) or 0)
  end
  local _ <close> = scratch_bytes > 0 and core.reserve_memory(#targets, scratch_bytes):open() or nil
  undo:cancel()
  for _, target in ipairs(targets) do
    if target.tensor_mask then
      target:apply_mask()
    end
  end
end

---Plans each group's update with `plan`, and commits all of them or, on an error, none.
---@param pruner shears.Pruner
---@param plan fun(group: shears.PrunerGroup, step: integer): shears.GroupUpdate?
---@param undo shears.ScopeGuard the caller's, so that its memory reserve outlives this call
local function update_groups(pruner, plan, undo)
  local _ <close> = autograd.no_grad()
  local targets, updates = pruner:targets(), {}
  state.guard(targets, undo)
  if not pruner.finished then
    for _, group in ipairs(pruner.groups) do
      updates[#updates + 1] = plan(group, pruner.steps)
    end
  end
  if updates[1] then
    stale_targets.warn(targets)
  end
  -- Channel updates are committed last: they combine with masks that another group may replace.
  for _, has_channels in ipairs { false, true } do
    for _, update in ipairs(updates) do
      if (update.channels ~= nil) == has_channels then
        update.group:commit(update, undo)
      end
    end
  end
  apply_masks(targets, undo)
end

---Removes the hooks of the finished groups.
---@param pruner shears.Pruner
local function detach_finished_groups(pruner)
  for _, group in ipairs(pruner.groups) do
    if pruner.finished or group:is_finished(pruner.steps) then
      group:detach()
    end
  end
end

---@param method string
---@param argument any
local function reject_argument(method, argument)
  if argument ~= nil then
    local message = "Pruner: %s takes no argument, got %s: use the option sparsity"
    errors.fail(message, method, errors.describe(argument))
  end
end

---Updates the masks if this step is due. Call it after each optimizer step; the first call is step 0.
---@param argument nil Internal
function Pruner:step(argument)
  reject_argument("step", argument)
  local undo <close> = scope_guard.new()
  update_groups(self, Group.plan_step, undo)
  self.steps = self.steps + 1
  detach_finished_groups(self)
end

---Prunes to the final sparsity now, and freezes the masks. A sparsity function without `finish` is evaluated
---at the current step.
---@param argument nil Internal
function Pruner:finish(argument)
  reject_argument("finish", argument)
  local undo <close> = scope_guard.new()
  update_groups(self, Group.plan_finish, undo)
  self.finished = true
  detach_finished_groups(self)
end

---Returns a copy of the progress and of the criteria's state. The masks are in the model's state dict.
---@return shears.PrunerState
function Pruner:state_dict()
  return state.save(self)
end

---Resumes from a saved state.
---@param state_dict shears.PrunerState from a Pruner with the same groups and targets
function Pruner:load_state_dict(state_dict)
  state.load(self, state_dict)
  for _, group in ipairs(self.groups) do
    group:attach()
  end
  detach_finished_groups(self)
end

---Returns a message if a schedule has not finished, and nil otherwise. `sh.train` issues it as a warning.
---@return string? message
function Pruner:pending()
  for _, group in ipairs(self.groups) do
    if not self.finished and self.steps <= group:get_last_step() then
      local message = "the pruner has taken %d steps, but the schedule of %s ends at step %d (counting from 0): "
        .. "train longer, or call pruner:finish()"
      return message:format(self.steps, group:format_names(), group:get_last_step())
    elseif not self.finished and group.early_call then
      local message = "the sparsity function of %s last called its schedule with step %s, but that ends at step %d: "
        .. "train longer, or shorten the schedule"
      return message:format(group:format_names(), group.early_call.step, group.early_call.finish)
    end
  end
  return nil
end

---Returns the targets in group order.
---@return shears.Target[]
function Pruner:targets()
  local targets = {}
  for _, group in ipairs(self.groups) do
    arrays.extend(targets, group.targets)
  end
  return targets
end

---Allows user-defined fields, except option names, since assigning one would have no effect.
---@param key any
---@param value any
function Pruner:__newindex(key, value)
  if self.class == Pruner and arrays.contains(arrays.pluck(GROUP_OPTIONS, 1), key) then
    local hint = key == "sparsity" and "pass a function as sparsity, or " or ""
    errors.fail("Pruner: the option %s is fixed at construction; %screate another Pruner", key, hint)
  end
  rawset(self, key, value)
end

---@return string
function Pruner:__tostring()
  local plural, suffix = self.steps == 1 and "" or "s", self.finished and ", finished" or ""
  local lines = { ("Pruner after %d step%s%s"):format(self.steps, plural, suffix) }
  for i, group in ipairs(self.groups) do
    lines[i + 1] = "  " .. tostring(group)
  end
  return table.concat(lines, "\n")
end

return Pruner
