-- Runs the nodes of a graph eagerly.
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local errors = require "shears.base.errors"
local symbols = require "shears.graph.symbols"
local tracer = require "shears.tensor.tracer"
local try = require "shears.base.try"

local run = {}

local Value, NO_CHILDREN = symbols.Value, {}

---@param name string of an operator, or of its in-place form
---@return table operator
function run.get_operator(name)
  return core.operators[name] or core.operators[name:sub(1, -2)]
end

---Whether `node` is a deterministic operator that writes to no argument.
---@param node shears.graph.Node
---@return boolean?
function run.is_pure(node)
  local operator = core.operators[node.name]
  return operator and not operator.random
end

---Converts named arguments to positional ones, with their count in `n`.
---@param name string
---@param named_args table<string, any>
---@return table
function run.order_arguments(name, named_args)
  local parameters = run.get_operator(name).parameters
  local positional = { n = #parameters }
  for index, parameter in ipairs(parameters) do
    positional[index] = named_args[parameter.name]
  end
  return positional
end

---Calls an operator with named arguments.
---@param name string
---@param named_args table<string, any>
---@return shears.Tensor ...
function run.operator(name, named_args)
  local positional = run.order_arguments(name, named_args)
  return core.ops[name](table.unpack(positional, 1, positional.n))
end

---@type table<string, fun(node: shears.graph.Node, args: table, frame: shears.graph.Frame): any?>
local NODE_RUNNERS = {
  operator = function(node, args)
    return run.operator(node.name, args)
  end,
  slot = function(node, _, frame)
    return node.module:resolve(frame)[node.key]
  end,
  module = function(node, args, frame)
    return node.module:resolve(frame)(table.unpack(args, 1, args.n))
  end,
  call = function(node, args)
    return node.callee(table.unpack(args, 1, args.n))
  end,
  read = function(node, args)
    tracer.record_read(args[1])
    local _ <close> = tracer.pause()
    if node.expected and not symbols.are_tensors_same(node.expected, args[1]) then
      errors.fail "graph: the elements that Lua read differ from the traced ones; use sh.where to branch"
    end
  end,
}

---Runs one node on resolved arguments.
---@param node shears.graph.Node
---@param args table
---@param frame shears.graph.Frame
---@return any[] results
function run.node(node, args, frame)
  local _ <close> = node.no_grad and autograd.no_grad() or nil
  return { NODE_RUNNERS[node.kind](node, args, frame) }
end

---Binds each value in `pattern` to the corresponding element of `actual`.
---@param pattern any
---@param actual any
---@param values table<shears.graph.Value, any>
function run.bind_values(pattern, actual, values)
  if getmetatable(pattern) == Value then
    values[pattern] = actual
  elseif type(actual) == "table" then
    for key, child in next, symbols.get_children(pattern) or NO_CHILDREN do
      if getmetatable(child) == Value then
        values[child] = actual[key]
      else
        run.bind_values(child, actual[key], values)
      end
    end
  end
end

---@param children table
---@param index integer
---@param last_uses table<shears.graph.Value, integer>
local function record_uses(children, index, last_uses)
  for _, child in next, children do
    if getmetatable(child) == Value then
      last_uses[child] = index
    elseif type(child) == "table" then
      record_uses(symbols.get_children(child) or NO_CHILDREN, index, last_uses)
    end
  end
end

---Maps each value to the index of the last node that reads it, or to 0 if it is needed until the end. Not cached,
---because passes rewrite graphs in place.
---@param graph shears.Graph
---@return table<shears.graph.Value, integer>
local function find_last_uses(graph)
  local last_uses = {}
  for index, node in ipairs(graph.nodes) do
    record_uses(node.arguments, index, last_uses)
  end
  record_uses({ graph.arguments, graph.results }, 0, last_uses)
  return last_uses
end

---Releases the values among `children` whose entry in `last_uses` is `index`.
---@param children table
---@param index integer? nil for the values that nothing reads
---@param last_uses table<shears.graph.Value, integer>
---@param values table<shears.graph.Value, any>
local function release_values(children, index, last_uses, values)
  for _, child in next, children do
    if getmetatable(child) == Value then
      if last_uses[child] == index then
        values[child] = nil
      end
    elseif type(child) == "table" then
      release_values(symbols.get_children(child) or NO_CHILDREN, index, last_uses, values)
    end
  end
end

---@class shears.graph.Frame
---@field node shears.graph.Node? the running node
---@field step (fun(node: shears.graph.Node, args: table, frame: shears.graph.Frame): any[])? overrides `run.node`

---@param graph shears.Graph
---@param frame shears.graph.Frame
local function run_nodes(graph, frame)
  local values, last_uses, run_node = frame.values, find_last_uses(graph), frame.step or run.node
  local recorder = tracer.get_recorder()
  for index, node in ipairs(graph.nodes) do
    frame.node = node
    local _ <close> = recorder and recorder:set_source_node(node)
    run.bind_values(node.results, run_node(node, symbols.resolve(node.arguments, frame), frame), values)
    release_values(node.arguments, index, last_uses, values)
    release_values(node.results, nil, last_uses, values)
  end
end

---Runs a graph whose inputs are bound in `frame`.
---@param graph shears.Graph
---@param frame shears.graph.Frame
---@return any ...
local function run_graph(_, graph, frame)
  local ok, err = pcall(run_nodes, graph, frame)
  if not ok then
    local where = type(err) == "string" and frame.node and frame.node.where or ""
    error(where == "" and err or ("%s (in the graph, from %s)"):format(err, where:sub(1, -3)), 0)
  end
  local results = symbols.resolve(graph.results, frame)
  return table.unpack(results, 1, results.n)
end

---Returns an error message without its "file:line: " prefix.
---@param err any
---@return string
function run.strip_location(err)
  return type(err) == "string" and (err:gsub("^[^\n]-:%d+: ", "", 1)) or errors.describe(err)
end

---Like `try` with one result, for probing whether a model accepts an input. Non-string errors propagate.
---@param body function
---@param ... any
---@return boolean ok
---@return any result_or_error
function run.try_call(body, ...)
  local ok, result = try(body, ...)
  if not ok and type(result) ~= "string" then
    error(result, 0)
  end
  return ok, result
end

return setmetatable(run, { __call = run_graph })
