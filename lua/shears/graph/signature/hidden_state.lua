-- Finds recurrent state that is not among a model's inputs and outputs, and that a graph would therefore freeze.
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local diff = require "shears.graph.diff"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local record = require "shears.graph.recorder"
local symbols = require "shears.graph.symbols"

local hidden_state = {}

---Unmarks the storages that existed before the call, such as buffers. A graph repeats the writes to them.
---@param recorder shears.Recorder
local function ignore_writes(recorder)
  local function unmark(storage)
    recorder.is_input_dependent[storage] = nil
  end
  for _, node in ipairs(recorder.graph.nodes) do
    local weight = node.kind == "slot" and recorder.tensors[node.results[1]]
    recorder:visit_storages({
      weight,
      symbols.map_leaves(node.arguments, function(leaf)
        return core.is_tensor(leaf) and leaf
      end),
    }, unmark)
  end
end

---Returns the location at which the call `second` uses what the call `first` left behind.
---@param first shears.Recorder
---@param second shears.Recorder
---@return string? where
local function find_carried_value(first, second)
  local function is_carried(pattern)
    return first:depends_on_input(symbols.map_leaves(pattern, function(leaf)
      return second.tensors[leaf] or core.is_tensor(leaf) and leaf
    end))
  end
  for _, node in ipairs(second.graph.nodes) do
    if is_carried(node.arguments) then
      return node.where or ""
    end
  end
  local difference = (diff(first.graph, second.graph) or {})[1]
  return difference and (difference.node or {}).where
    or (difference or is_carried(second.graph.results)) and ""
    or nil
end

---@class shears.StatelessOptions: shears.RecordOptions
---@field select_mode shears.ModeSelector? by default the model is in evaluation mode
---@field allows_writes boolean? the model may update its own tensors in place
---@field outer_scope shears.EvaluationScope? extended with each module that the call uses

---Records a call of `model`, without side effects. Raises if a second call depends on the first.
---@param signature shears.Signature
---@param model shears.Module|function
---@param args any[]
---@param options shears.StatelessOptions
---@return shears.Recorder
function hidden_state.record_stateless(signature, model, args, options)
  local is_grad_enabled = autograd.is_grad_enabled()
  local scope <close> = evaluation.enter()
  local _ <close> = autograd.set_grad_enabled(is_grad_enabled)
  local function add_module(module)
    if options.outer_scope then
      options.outer_scope:add(module)
    end
    scope:add(module, options.select_mode or evaluation.select_eval_mode)
  end
  local recorder = record(model, args, options, add_module)
  if options.allows_writes then
    ignore_writes(recorder)
  end
  local where = not signature.interface
    and find_carried_value(recorder, record(model, args, options, add_module))
  if where then
    local message = "%s: %sthe model uses a value that changes from call to call; pass it in and return it, "
      .. "and name it in `state`"
    errors.fail(message, signature.error_prefix, where)
  end
  return recorder
end

---Warns of a recurrent layer that runs one step from a constant state, as when an exporter freezes the state.
---@param signature shears.Signature
---@param recorder shears.Recorder recorded with `inline`
function hidden_state.warn_if_constant(signature, recorder)
  for _, node in ipairs(recorder.graph.nodes) do
    local args = node.name
      and node.arguments.weight_hh
      and symbols.resolve(node.arguments, { values = recorder.tensors })
    local is_one_step = args
      and args.input:numel() == args.input.shape[-1]
      and recorder:depends_on_input(args.input)
    if is_one_step and not recorder:depends_on_input { args.hidden, args.cell } then
      local message = "%s: %sthe %s runs one step from a constant state, so it has no memory; make the state an "
        .. "input and an output of the model"
      return errors.warn(message, signature.error_prefix, node.where, node.name:upper())
    end
  end
end

return hidden_state
