-- The arguments and results of a model's `forward`: their tensors in the order of a graph's ports, and a guess for a
-- model that declares no inputs.
local core = require "shears.core"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local record_isolated = require "shears.graph.record_isolated"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

local example = {}

---The arguments of `forward`: one tensor, or an array that may contain tables of tensors and plain values.
---@alias shears.Example shears.Tensor|any[]

local MAX_DEPTH = 32
local LARGE_SIDES = { 96, 112, 128, 160, 224, 256 }

---@param args shears.Example?
---@return any[]?
function example.to_arguments(args)
  return core.is_tensor(args) and { args } or args --[[@as any[]? ]]
end

---Whether a trace looks inside `value`: it is a plain table, or an object with a tensor field.
---@param value any
---@return boolean
local function is_container(value)
  if type(value) ~= "table" or getmetatable(value) == nil then
    return type(value) == "table"
  end
  for _, field in next, value do
    if core.is_tensor(field) then
      return type(getmetatable(value)) == "table"
    end
  end
  return false
end

---Copies nested tables, applying `transform` to each leaf in the order of a graph's inputs.
---@param value any
---@param transform fun(leaf: any): any
---@param depth integer?
---@return any
function example.map_leaves(value, transform, depth)
  if not is_container(value) then
    return transform(value)
  elseif depth == MAX_DEPTH then
    errors.fail("an argument or result table contains itself, or is nested over %d deep", MAX_DEPTH)
  end
  local copy = {}
  for _, key in ipairs(symbols.list_keys(value)) do
    copy[key] = example.map_leaves(rawget(value, key), transform, (depth or 0) + 1)
  end
  return setmetatable(copy, getmetatable(value))
end

---Collects the tensors in nested tables, in the order of a graph's inputs.
---@param value any
---@return shears.Tensor[]
function example.collect_tensors(value)
  local tensors = {}
  example.map_leaves(value, function(leaf)
    tensors[#tensors + 1] = core.is_tensor(leaf) and leaf or nil
  end)
  return tensors
end

---Returns a copy of `args` in which `tensors` replace its tensors.
---@param args any[]
---@param tensors shears.Tensor[]
---@return any[]
function example.replace_tensors(args, tensors)
  local index = 0
  return example.map_leaves(args, function(leaf)
    if not core.is_tensor(leaf) then
      return leaf
    end
    index = index + 1
    return tensors[index]
  end)
end

---Collects the values and the constant tensors in a graph's results, in order.
---@param pattern any
---@param list any[]?
---@return (shears.graph.Value|shears.Tensor)[]
function example.collect_results(pattern, list)
  list = list or {}
  local children = symbols.get_children(pattern) or {}
  for _, key in ipairs(symbols.list_keys(children)) do
    example.collect_results(children[key], list)
  end
  list[#list + 1] = (symbols.is_value(pattern) or core.is_tensor(pattern)) and pattern or nil
  return list
end

---Returns the tensors that a recorded call returned.
---@param recorder shears.Recorder
---@return shears.Tensor[]
function example.get_outputs(recorder)
  return symbols.resolve(example.collect_results(recorder.graph.results), { values = recorder.tensors })
end

---Lists the input shapes to try for a model that starts with `layer`.
---@param layer any
---@return integer[][]
local function list_candidate_shapes(layer)
  local features = layer.in_features or layer.input_size or layer.embed_dim
  if layer.in_features then
    return { { 2, features }, { 2, 2, features }, { 2, 1, features } }
  elseif features then
    return { { 2, 2, features }, { 2, features } }
  elseif layer.num_embeddings then
    return { { 2, 2 }, { 2 } }
  elseif not layer.in_channels then
    return {}
  end
  local shapes = {}
  for index = 1, 64 + #LARGE_SIDES do
    shapes[index] = { 2, layer.in_channels }
    for dim = 1, #layer.kernel_size do
      shapes[index][2 + dim] = LARGE_SIDES[index - 64] or index
    end
  end
  table.insert(shapes, 1, shapes[16]) -- tried first: large enough for most pooling
  return shapes
end

---Finds an input that matches the first layer of `model`, and on which it runs.
---@param model shears.Module
---@return shears.Tensor[]?
function example.guess(model)
  for _, layer in ipairs(model:modules()) do
    local shapes = list_candidate_shapes(layer)
    for _, shape in ipairs(shapes) do
      local inputs = { core.ops.full(shape, 0, layer.num_embeddings and "int64" or "float32") }
      if run.try_call(record_isolated, model, inputs, { inline = true }, evaluation.select_eval_mode) then
        return inputs
      end
    end
    if shapes[1] then
      break
    end
  end
  return nil
end

return example
