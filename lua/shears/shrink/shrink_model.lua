-- Analyzes a model, removes its dead channels, and puts back the groups whose removal fails the output check.
local DeadChannels = require "shears.shrink.dead_channels"
local DependencyGraph = require "shears.shrink.dependency_graph"
local Signature = require "shears.graph.signature"
local autograd = require "shears.tensor.autograd"
local create_output_check = require "shears.shrink.output_check"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local find_groups = require "shears.shrink.groups"
local graphs = require "shears.graph"
local paths = require "shears.module.paths"
local remove_channels = require "shears.shrink.remove_channels"
local reports = require "shears.shrink.report"
local rewrite_graphs = require "shears.shrink.rewriting"
local run = require "shears.graph.run"
local scope_guard = require "shears.base.scope_guard"
local state_ports = require "shears.shrink.state_ports"
local tracer = require "shears.tensor.tracer"
local tree = require "shears.module.tree"

---@param model shears.Module
---@return integer
local function count_parameters(model)
  local count = 0
  for _, parameter in ipairs(model:parameters()) do
    count = count + parameter:numel()
  end
  return count
end

---Returns the names of the layer weights that no trace reads.
---@param deps shears.shrink.DependencyGraph
---@return string[]
local function list_unreached_weights(deps)
  local is_reached, names = {}, {}
  for _, trace in ipairs(deps.traces) do
    for _, node in ipairs(trace.graph.nodes) do
      if node.kind == "slot" then
        is_reached[node.module:find(deps.model)] = true
      end
    end
  end
  tree.walk(deps.model, {
    slot = function(prefix, module, key)
      if module.class.is_layer and not is_reached[module] then
        is_reached[module], names[#names + 1] = true, paths.join(prefix, key)
      end
      return true -- a trace does not record the layers of a link
    end,
  })
  return names
end

---Removes `dead_channels`. The change is undone at once, unless `caller_log` is given and the outputs are unchanged.
---@param dead_channels shears.shrink.DeadChannels
---@param states table<any, table[]>
---@param check_outputs fun(dead_channels: shears.shrink.DeadChannels)
---@param caller_log shears.ScopeGuard? takes over the actions that undo it
---@return string? failure
local function try_removal(dead_channels, states, check_outputs, caller_log)
  local _ <close> = evaluation.enter()
  local undo_log <close> = scope_guard.new()
  local ok, err = run.try_call(function()
    remove_channels.apply(dead_channels, states, undo_log)
    rewrite_graphs(dead_channels, undo_log)
    check_outputs(dead_channels)
  end)
  if ok and caller_log then
    local is_moved = false -- `add` can fail, and each action must run only once
    for _, action in ipairs(undo_log) do
      caller_log:add(function()
        return is_moved and action()
      end)
    end
    is_moved = true
    undo_log:cancel()
  end
  return not ok and run.strip_location(err) or nil
end

---After a failure, finds the groups that can be removed by bisection. Later groups are tried first, since a
---channel may be dead only because its readers are removed.
---@param deps shears.shrink.DependencyGraph
---@param groups shears.shrink.Group[]
---@param failed shears.shrink.DeadChannels the selection that failed
---@param try_candidate fun(dead_channels: shears.shrink.DeadChannels): string?
---@return shears.shrink.DeadChannels dead_channels restricted to the groups that succeed
---@return table<integer, string> failures by root
local function bisect_groups(deps, groups, failed, try_candidate)
  local accepted, failures = {}, {}
  local function add_range(first, last)
    local trial_groups, candidates = table.move(accepted, 1, #accepted, 1, {}), {}
    for index = first, last do
      table.insert(trial_groups, groups[index])
      for _, channel in ipairs(groups[index].channels) do
        if failed:is_removed(channel) then
          candidates[#candidates + 1] = channel
        end
      end
    end
    local failure = candidates[1] and try_candidate(DeadChannels(deps, trial_groups))
    if not failure then
      accepted = trial_groups
    elseif first < last then
      local middle = (first + last) // 2
      add_range(middle + 1, last)
      add_range(first, middle)
    else
      for _, channel in ipairs(candidates) do
        failures[channel] = failure
      end
    end
  end
  add_range(1, #groups)
  return DeadChannels(deps, accepted), failures
end

---Replaces an imported forward, whose constant sizes cannot be rewritten, by its trace. One that updates buffers
---is replaced only if the caller passes that state explicitly, since a trace must.
---@param model shears.Module
---@param inputs any[]
---@param has_state boolean
---@param undo_log shears.ScopeGuard
---@return boolean is_replaced
local function replace_with_trace(model, inputs, has_state, undo_log)
  if
    graphs.get_graph(model)
    or not model.default_ports
    or state_ports.get_buffers(model)[1] and not has_state
  then
    return false
  end
  local is_traced, graph = run.try_call(graphs.capture, "shrink", model, { example = inputs })
  for _, node in ipairs(is_traced and graph.nodes or {}) do
    is_traced = is_traced and node.kind ~= "read" -- the trace would accept only the example's values
  end
  if is_traced then
    undo_log:set(model, "forward", graph)
  end
  return is_traced
end

---@param model shears.Module
---@param options shears.ShrinkOptions|{skips_exact: boolean?} with `skips_exact`, an exact removal is not made
---@param states table<any, table[]> see `remove_channels.collect_states`
---@param undo_log shears.ScopeGuard reverts the removal
---@return shears.ShrinkReport? report nil if the removal was skipped
local function shrink_model(model, options, states, undo_log)
  local _ <close> = tracer.pause()
  local _ <close> = autograd.no_grad()
  local inputs, report = Signature.find_native_example(model, options.example, "shrink"), reports.Report()
  local state = state_ports.resolve_pairs(model, options.state, "shrink")
  local deps = DependencyGraph(model, inputs, { approximate = options.approximate, state = state })
  local groups = find_groups(deps)
  local dead_channels = DeadChannels(deps, groups)
  if options.skips_exact and not dead_channels:is_approximate() then
    return nil
  end
  report.parameters_before = count_parameters(model)
  report.unreached = list_unreached_weights(deps)
  reports.set_entries(report, dead_channels, groups, {})

  local check_outputs = next(dead_channels.removed) and create_output_check(deps, inputs)
  if check_outputs and try_removal(dead_channels, states, check_outputs, undo_log) then
    if replace_with_trace(model, inputs, next(state) ~= nil, undo_log) then
      return shrink_model(model, options, states, undo_log)
    end
    local failures
    dead_channels, failures = bisect_groups(deps, groups, dead_channels, function(candidate)
      return try_removal(candidate, states, check_outputs)
    end)
    reports.set_entries(report, dead_channels, groups, failures)
    local failure = next(dead_channels.removed)
      and try_removal(dead_channels, states, check_outputs, undo_log)
    if failure then
      errors.fail("shrink: the model's outputs are not reproducible: %s", failure)
    end
  end
  report.parameters_after = count_parameters(model)
  report.example = options.state and state_ports.narrow_inputs(dead_channels, inputs)
  return report
end

return shrink_model
