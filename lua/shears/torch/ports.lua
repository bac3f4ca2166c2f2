-- What a PyTorch file says about a model's inputs and state, as defaults for the options of its signature.
local Object = require("shears.base.class").Object
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local evaluation = require "shears.module.evaluation"
local example = require "shears.graph.signature.example"
local maps = require "shears.base.maps"
local paths = require "shears.module.paths"
local run = require "shears.graph.run"

local ops = core.ops
local MAX_BATCH_LAYOUTS = 32

---@class shears.torch.Ports: shears.Object, shears.DefaultPorts
---@field program shears.torch.Program
---@field names string[] of all the parameters of `forward`
---@field output_names string[]?
---@field is_guess boolean? the shapes come from the layers, and not from an example in the file
---@field has_no_batch boolean? the model runs only on the file's several rows
---@overload fun(program: shears.torch.Program): shears.torch.Ports
local Ports = Object:extend "torch.Ports"

---@param program shears.torch.Program
function Ports:init(program)
  self.program, self.inputs, self.names = program, {}, {}
end

---Returns zeros in the declared shapes, or nil if one is unknown.
---@return shears.Tensor[]?
function Ports:create_example()
  local tensors = {}
  for index, input in ipairs(self.inputs) do
    if not input.shape then
      return nil
    end
    tensors[index] = ops.full(input.shape, 0, input.dtype)
  end
  return tensors
end

---Returns an example whose shapes agree with `log`, or nil to leave that to the signature.
---@param names string[] of the inputs
---@param log table<integer|string, shears.Tensor>
---@return shears.Tensor[]?
function Ports:create_log_example(names, log)
  local tensors, has_state = {}, self.program.states[1] ~= nil
  for index, input in ipairs(self.inputs) do
    local array, shape = log[names[index]] or log[index], input.shape
    local is_match = shape and not (array and self.is_guess and #self.inputs == 1 and not has_state)
    for dim = -1, array and is_match and 1 - #shape or 0, -1 do
      is_match = is_match and array.shape[dim] == shape[#shape + 1 + dim]
    end
    if is_match then
      tensors[index] = ops.full(shape, 0, input.dtype)
    elseif array and array:dim() > 0 and array:numel() > 0 then
      local row = (has_state and array:dim() > 2 and array[1] or array):detach():narrow(1, 1, 1)
      tensors[index] = row:is_floating_point() and row:float() or row
    else
      return nil
    end
  end
  return tensors
end

---Lists the choices of one dimension of size 1 in each tensor.
---@param state shears.Tensor[]
---@return integer[][]
local function list_batch_layouts(state)
  local layouts = { {} }
  for _, tensor in ipairs(state) do
    local extended = {}
    for _, layout in ipairs(layouts) do
      for dim = tensor:dim(), 1, -1 do
        if tensor.shape[dim] == 1 and #extended < MAX_BATCH_LAYOUTS then
          extended[#extended + 1] = arrays.extend({ table.unpack(layout) }, { dim })
        end
      end
    end
    layouts = extended
  end
  return layouts
end

---Returns `state` for `row_count` rows.
---@param state shears.Tensor[]
---@param layout integer[]
---@param row_count integer
---@return shears.Tensor[]
local function repeat_state(state, layout, row_count)
  local repeated = {}
  for index, tensor in ipairs(state) do
    repeated[index] = tensor:repeat_interleave(row_count, layout[index])
  end
  return repeated
end

---@param model shears.Module
---@param args any[] without the state
---@param state shears.Tensor[]
---@return shears.Tensor[] outputs
local function call_with_state(model, args, state)
  local _ <close> = evaluation.enter(model)
  return example.collect_tensors {
    model(table.unpack(arrays.extend({ table.unpack(args) }, { { state = state } }))),
  }
end

---Finds the batch dimension of each state: the model keeps its shape when it and the inputs have more rows.
---@param model shears.Module
---@param row any[] the arguments for one row
---@param state shears.Tensor[] for one row
---@return integer[]?
local function find_batch_layout(model, row, state)
  local args = example.map_leaves(row, function(leaf)
    return core.is_tensor(leaf) and leaf:dim() > 1 and leaf:repeat_interleave(3, 1) or leaf
  end)
  for _, layout in ipairs(list_batch_layouts(state)) do
    local repeated = repeat_state(state, layout, 3)
    local is_match, outputs = run.try_call(call_with_state, model, args, repeated)
    for index, tensor in ipairs(repeated) do
      is_match = is_match and outputs[#outputs - #state + index].shape == tensor.shape
    end
    if is_match then
      return layout
    end
  end
end

---Returns a zero for each element of the buffers that are state.
---@param model shears.Module
---@return shears.Tensor[]
function Ports:create_state(model)
  return arrays.map(self.program.states, function(member)
    local buffer = model:get_submodule(member.owner.path)[member.key]
    return ops.full(buffer.shape, 0, buffer.dtype)
  end)
end

---@param prefix string
---@param count integer
---@return string[]
local function number_names(prefix, count)
  return arrays.map(arrays.range(1, count), function(index)
    return prefix .. index
  end)
end

---Adds the buffers that `forward` modifies to `options`, as pairs of an input and an output.
---@param model shears.Module
---@param options table<string, any> with an example that lacks them
function Ports:add_state(model, options)
  local args, state = options.example, self:create_state(model)
  local tensors = example.collect_tensors(args)
  local row_count = tensors[1] and tensors[1]:dim() > 1 and #tensors[1] or 1
  local row = example.map_leaves(args, function(leaf)
    return core.is_tensor(leaf) and leaf:dim() > 1 and #leaf == row_count and leaf:narrow(1, 1, 1) or leaf
  end)
  local layout = options.batch_dims ~= false and find_batch_layout(model, row, state) or nil
  state = layout and repeat_state(state, layout, row_count) or state
  local output_count = #call_with_state(model, args, state) - #state

  options.example = arrays.extend({ table.unpack(args) }, { { state = state } })
  options.input_names = { table.unpack(options.input_names or number_names("input", #tensors)) }
  options.output_names = { table.unpack(options.output_names or number_names("output", output_count)) }
  local batch_dims = arguments.is_plain_table(options.batch_dims) and maps.merge({}, options.batch_dims) or {}
  for _, name in ipairs(type(options.batch_dims) == "number" and options.input_names or {}) do
    batch_dims[name] = options.batch_dims
  end
  local pairs_by_input = {}
  for index, member in ipairs(self.program.states) do
    local name, input, output =
      paths.join(member.owner.path, member.key), #tensors + index, output_count + index
    local input_name = options.input_names[input] or name
    local output_name = options.output_names[output] or name .. "_out"
    options.input_names[input], options.output_names[output] = input_name, output_name
    batch_dims[input_name] = layout and layout[index] or false
    pairs_by_input[input_name] = output_name
  end
  options.exports_fixed_batch = options.batch_dims == nil -- as the buffers fix it in PyTorch
  options.batch_dims = options.batch_dims ~= false and batch_dims
  options.state = options.state ~= false and maps.merge(pairs_by_input, options.state or {})
end

---Returns `options` with this file's defaults, and with its state.
---@param model shears.Module
---@param options table<string, any>
---@param log table<integer|string, shears.Tensor>?
---@return table<string, any>
function Ports:complete_options(model, options, log)
  local program = self.program
  options = maps.merge({}, options)
  local args = example.to_arguments(options.example)
  if args and arguments.is_plain_table(args[#args]) and args[#args].state then
    return options
  end
  args = args
    or log and self:create_log_example(options.input_names or self.names, log)
    or self:create_example()
  local names, is_flat = {}, args ~= nil
  for index, value in ipairs(args or {}) do
    names[#names + 1] = core.is_tensor(value) and self.names[index] or nil
    is_flat = is_flat and type(value) ~= "table" and self.names[index] ~= nil
  end
  options.example, options.input_names = args, options.input_names or is_flat and names or nil
  options.output_names = options.output_names or self.output_names
  if self.has_no_batch and options.batch_dims == nil then
    options.batch_dims = false
  end
  if args and program.mutable_members[1] then
    self:add_state(model, options)
  end
  return options
end

return Ports
