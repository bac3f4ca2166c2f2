-- Follows one call of a model, to find what each output depends on. An output behind an argmax, a comparison
-- or sampling has no useful gradient, so it is trained and measured at the float values before that operator.
local core = require "shears.core"
local maps = require "shears.base.maps"
local metrics = require "shears.distill.metrics"
local run = require "shears.graph.run"
local tracer = require "shears.tensor.tracer"

---A float tensor that a discrete or random value is computed from.
---@class shears.distill.Source
---@field key string equal for the sources that are measured together
---@field metric string the default one
---@field values shears.Tensor [positions, values]

---@class shears.distill.Dependencies
---@field has_input boolean?
---@field has_parameter boolean?
---@field is_random boolean?
---@field is_sampled boolean? it is random, and no weights were applied since
---@field sources shears.distill.Source[]? nil if the value is differentiable, or independent of the weights

---A recorder for `tracer.start`.
---@class shears.distill.OutputTracker
---@field options table
---@field private by_storage table<userdata, shears.distill.Dependencies> so views share their base's
---@field private tensors shears.Tensor[] keeps the storages alive
local OutputTracker = {}
OutputTracker.__index = OutputTracker

local NO_DEPENDENCIES = {}

-- Pruning changes the results of these operators, so those results must be measured whatever their inputs are.
local WEIGHTED_OPERATORS = maps.word_set [[
  linear matmul conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d rnn gru lstm]]

---@param tensor shears.Tensor
---@return shears.distill.Dependencies
function OutputTracker:get_dependencies(tensor)
  return self.by_storage[core.get_layout(tensor)] or NO_DEPENDENCIES
end

---@param tensor shears.Tensor
---@param dependencies shears.distill.Dependencies
---@package
function OutputTracker:set_dependencies(tensor, dependencies)
  self.by_storage[core.get_layout(tensor)], self.tensors[#self.tensors + 1] = dependencies, tensor
end

---@param name string of the operator that consumes `tensor`
---@param args table<string, any>
---@param tensor shears.Tensor
---@return shears.distill.Source
local function create_source(name, args, tensor)
  local _ <close> = tracer.pause()
  local dim = name == "multinomial" and -1 or (name == "argmax" or name == "argmin") and args.dim
  if not dim then
    return { key = name, metric = "l2", values = tensor:reshape(-1, 1):clone() }
  end
  local values = tensor:movedim(dim, -1):reshape(-1, tensor.shape[dim])
  local key = ("%s of %d"):format(name, tensor.shape[dim])
  if name == "multinomial" then
    return { key = key, metric = "kl", values = metrics.to_logits(values) }
  end
  return { key = key, metric = "top1", values = name == "argmin" and -values or values:clone() }
end

---@param operator table
---@param args table<string, any>
---@return shears.Tensor[]
local function list_tensor_arguments(operator, args)
  local tensors = {}
  for _, parameter in ipairs(operator.parameters) do
    local value = args[parameter.name]
    for _, element in ipairs(type(value) == "table" and value or { value }) do
      if core.is_tensor(element) then
        tensors[#tensors + 1] = element
      end
    end
  end
  return tensors
end

---@param name string
---@param args table<string, any>
---@param results shears.Tensor[]
function OutputTracker:record_operator(name, args, results)
  local operator = run.get_operator(name)
  local merged, differentiable, sources, is_listed = {}, {}, {}, {}
  local is_sampled = operator.random and name ~= "dropout"
  for _, tensor in ipairs(list_tensor_arguments(operator, args)) do
    local dependencies = self:get_dependencies(tensor)
    maps.merge(merged, dependencies)
    if dependencies.sources then
      is_sampled = is_sampled or dependencies.is_sampled == true
      for _, source in ipairs(dependencies.sources) do
        if not is_listed[source] then
          sources[#sources + 1], is_listed[source] = source, true
        end
      end
    elseif dependencies.has_input and dependencies.has_parameter and tensor:is_floating_point() then
      differentiable[#differentiable + 1] = tensor
    end
  end
  merged.is_random = merged.is_random or is_sampled or nil

  -- A float that mixes differentiable and discrete values, as `where` does, is differentiable.
  local is_quantized = name == "quantize_linear" or name == "to" and results[1].dtype:find "int8$"
  local is_discrete = not (results[1]:is_floating_point() or is_quantized)
  local has_sources = is_sampled
    or is_discrete and (differentiable[1] or sources[1])
    or sources[1] and (name == "cat" or not differentiable[1])
  merged.sources = has_sources and not WEIGHTED_OPERATORS[name] and sources or nil
  merged.is_sampled = merged.sources and is_sampled
  if merged.sources then
    for _, tensor in ipairs(differentiable) do
      sources[#sources + 1] = create_source(name, args, tensor)
    end
  end
  for _, result in ipairs(results) do
    self:set_dependencies(result, merged)
  end
end

---@param value any
function OutputTracker:record_slot_read(_, _, value)
  if core.is_tensor(value) then
    self:set_dependencies(value, { has_parameter = true })
  end
end

---@param body function
---@param ... any
---@return any ...
function OutputTracker.record_call(_, _, body, ...)
  return body(...)
end

function OutputTracker.record_read() end

function OutputTracker.set_source_node() end

---Every value may be read, as in an untraced call.
---@return boolean
function OutputTracker.depends_on_input()
  return false
end

---Calls `body`, which reads `inputs`.
---@param inputs table<any, shears.Tensor>[]
---@param body fun(): shears.Tensor[]
---@return shears.Tensor[] results of `body`
---@return shears.distill.Dependencies[] dependencies of each result
return function(inputs, body)
  local self = setmetatable({ options = { inline = true }, by_storage = {}, tensors = {} }, OutputTracker)
  for _, tensors in ipairs(inputs) do
    for _, tensor in pairs(tensors) do
      self:set_dependencies(tensor, { has_input = true })
    end
  end
  local _ <close> = tracer.start(self --[[@as shears.Recorder]])
  local results, dependencies = body(), {}
  for index, result in ipairs(results) do
    dependencies[index] = self:get_dependencies(result)
  end
  return results, dependencies
end
