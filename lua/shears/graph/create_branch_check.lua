-- Sampling sizes cannot find every branch of a script that reads a size. So each new shape of a graph's inputs is
-- verified when it occurs, by tracing the script on tensors that have only that shape.
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local diff = require "shears.graph.diff"
local dynamic_shapes = require "shears.graph.dynamic_shapes"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"
local tracer = require "shears.tensor.tracer"

local MAX_CACHED_SHAPES = 4096

---Maps the terms of the arguments in `pattern` to the corresponding tables of `other`, which has its structure.
---@param pattern any
---@param other any
---@param terms table<table, table<any, any>> by owner, then key
---@param result table<table, table<any, any>>
local function transfer_terms(pattern, other, terms, result)
  local children, other_children = symbols.get_children(pattern), symbols.get_children(other)
  if children and other_children then
    result[other_children] = terms[children] and maps.merge({}, terms[children])
    for key, child in pairs(children) do
      transfer_terms(child, other_children[key], terms, result)
    end
  end
end

---Whether `other` differs from `reference` in exactly the way that `terms` describe.
---@param reference shears.Graph
---@param other shears.Graph
---@param terms table<table, table<any, any>>
---@param frame table with the inputs of `other`
---@return boolean
local function matches_terms(reference, other, terms, frame)
  local differences, actual_values = diff(reference, other), {}
  for _, difference in ipairs(differences or {}) do
    if not (terms[difference.owner] or {})[difference.key] then
      return false
    end
    actual_values[difference.owner] = actual_values[difference.owner] or {}
    actual_values[difference.owner][difference.key] = difference.other
  end
  for owner, by_key in pairs(terms) do
    for key, term in pairs(by_key) do
      local actual = (actual_values[owner] or {})[key] or owner[key]
      if not (type(actual) == "number" and dynamic_shapes.is_close(actual, symbols.resolve(term, frame))) then
        return false
      end
    end
  end
  return differences ~= nil
end

---A user's hook must not see the extra calls of a check, since it may collect what it receives.
---@param modules table<shears.Module, any>
---@return boolean
local function has_hooks(modules)
  for module in pairs(modules) do
    local record = core.get_record(module)
    if record.hooks or record.pre_hooks then
      return true
    end
  end
  return false
end

---Returns a function that raises for arguments on which the script does something else than `graph`.
---@param graph shears.Graph before `edits` are applied
---@param example any[]
---@param retrace shears.graph.Retrace
---@param edits shears.graph.Edits with the terms of sizes only
---@return (fun(args: table))? check nil if the script reads no size, or cannot run on shapes alone
return function(graph, example, retrace, edits)
  local pattern, inputs, modes = graph.arguments, graph:get_inputs(), setmetatable({}, { __mode = "k" })
  local function select_traced_mode(training, module)
    if modes[module] == nil then
      modes[module] = training
    end
    return modes[module]
  end
  local function create_frame(args)
    local frame, shapes = { values = {} }, {}
    run.bind_values(pattern, args, frame.values)
    for index, input in ipairs(inputs) do
      shapes[index] = tostring(frame.values[input].shape)
    end
    return frame, table.concat(shapes, ", ")
  end
  local function trace_shapes(frame)
    local _ <close> = autograd.enable_grad()
    for _, input in ipairs(inputs) do
      local tensor = frame.values[input]
      frame.values[input] = core.create_shape_only(core.ops.full({}, 0, tensor.dtype):expand(tensor.shape))
    end
    local ok, other = run.try_call(retrace, symbols.resolve(pattern, frame), select_traced_mode)
    return ok and other or nil
  end

  local example_frame, example_shapes = create_frame(example)
  local reference, terms = trace_shapes(example_frame), {}
  if not (reference and reference.reads_sizes) then
    return nil
  end
  transfer_terms(graph.results, reference.results, edits.terms, terms)
  for index, node in ipairs(graph.nodes) do
    transfer_terms(node.arguments, (reference.nodes[index] or {}).arguments, edits.terms, terms)
  end

  local is_verified, verified_count = { [example_shapes] = true }, 1
  return function(args)
    local frame, shapes = create_frame(args)
    if is_verified[shapes] or tracer.get_recorder() or has_hooks(modes) then
      return
    end
    local other = trace_shapes(frame) -- where the script fails, it has no result to differ from
    if other and not matches_terms(reference, other, terms, frame) then
      local current = trace_shapes(example_frame)
      local is_edited = not (current and matches_terms(reference, current, {}, example_frame))
      if not is_edited then
        errors.fail(
          "graph: on inputs of shape %s the model takes another branch than on %s",
          shapes,
          example_shapes
        )
      end
    end
    if verified_count == MAX_CACHED_SHAPES then
      is_verified, verified_count = {}, 0
    end
    is_verified[shapes], verified_count = true, verified_count + 1
  end
end
