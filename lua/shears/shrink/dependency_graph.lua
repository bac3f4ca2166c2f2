-- Channel dependency analysis of a trace. Each position along each dimension of a slot starts as a separate
-- unit. The rule of each operator joins the units that are coupled, pins those that cannot be removed, and
-- records their readers.
local RuleContext = require "shears.shrink.rule_context"
local UnionFind = require "shears.shrink.union_find"
local class = require "shears.base.class"
local core = require "shears.core"
local dispatch_rule = require "shears.shrink.rules"
local errors = require "shears.base.errors"
local example = require "shears.graph.signature.example"
local graphs = require "shears.graph"
local is_extremum = require("shears.shrink.rules.reductions").is_extremum
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local symbols = require "shears.graph.symbols"
local tracing = require "shears.shrink.trace"

---How the model uses one slot.
---@class shears.shrink.SlotUsage
---@field name string
---@field module shears.Module
---@field slot shears.Slot
---@field info shears.shrink.TensorInfo
---@field axes table<integer, shears.shrink.Axis>
---@field groups integer? of a grouped convolution; `axes[2]` then concatenates the columns of all groups
---@field output_dim integer? for a weight: its dimension of output channels
---@field input_dim integer? for a weight: its dimension of input channels
---@field gates integer? how many times `output_dim` repeats each channel
---@field is_depthwise boolean?
---@field is_maskable boolean? a weight, bias or scale, so that masking it zeroes a channel
---@field uses table<shears.shrink.Trace, integer> the number of operators that read it

---A linear map that consumes channels.
---@class shears.shrink.Reader
---@field name string
---@field axis shears.shrink.Axis the input channels
---@field rows shears.shrink.Axis? the output channels
---@field connectivity shears.Tensor [groups, rows, columns]: 1 where a weight is not zero
---@field gains shears.Tensor the same shape: the weights summed over the kernel
---@field bias shears.shrink.SlotUsage? the slot that constant inputs can be folded into
---@field unfoldable_reason string? set if `bias` is nil
---@field result shears.shrink.TensorInfo
---@field running_mean shears.shrink.SlotUsage? of a following BatchNorm; used if there is no bias

---@class shears.shrink.AnalysisOptions
---@field approximate boolean? statistics over channels do not pin them
---@field state table<integer, integer>? by the position of each state input among the tensors, that of its output

---@class shears.shrink.DependencyGraph: shears.Object
---@field approximate boolean?
---@field state table<integer, integer>
---@field state_infos table<integer, shears.shrink.TensorInfo> of the state inputs, by position
---@field normalized_groups shears.shrink.Axis[] the groups of each group normalization
---@field model shears.Module
---@field units shears.shrink.UnionFind
---@field usages shears.shrink.SlotUsage[] in the order of their first use
---@field readers shears.shrink.Reader[]
---@field balances {blocks: integer[][], reason: string}[] blocks that must lose equally many channels
---@field constant_losses {unit: integer, reason: string}[] why a channel stopped being constant
---@field contexts shears.shrink.RuleContext[]
---@field traces shears.shrink.Trace[]
---@field by_slot table<shears.Slot, shears.shrink.SlotUsage>
---@field infos table<any, shears.shrink.TensorInfo> by value
---@field weight_cache table<any, table<string, table>> cached connectivity and gains, by storage and layout
---@field excluded_dims table<shears.graph.Node, table<integer, boolean>> see `exclude_reshape_dim`
---@field has_converged boolean
---@overload fun(model: shears.Module, inputs: any[], options: shears.shrink.AnalysisOptions?): any
local DependencyGraph = class.Object:extend "shrink.DependencyGraph"

DependencyGraph.OUTPUT_REASON = "they are outputs of the model"

local MIN_GROUP_COUNT = 8 -- with that many independent groups, removing whole ones is fine enough

---@param tensor shears.Tensor
---@return number?
local function find_uniform_value(tensor)
  if tensor:numel() == 0 then
    return nil
  end
  local values = tensor:float()
  local first = values:reshape(-1)[1]:item()
  return values:eq(first):all():item() and first or nil
end

---Maps each position along `dim` whose slice is uniform to its value. Lazy, since few are ever read.
---@param tensor shears.Tensor
---@param dim integer
---@return table<integer, number>
local function create_lazy_constants(tensor, dim)
  local function compute_constants(constants, index)
    setmetatable(constants, nil)
    local slices = tensor:float():movedim(dim, 1):reshape(tensor.shape[dim], -1)
    local maxima = slices:amax(2):tolist()
    for position, minimum in ipairs(slices:amin(2):tolist()) do
      if minimum == maxima[position] then
        constants[position] = minimum
      end
    end
    return constants[index]
  end
  return setmetatable({}, { __index = compute_constants })
end

---@param trace shears.shrink.Trace
---@param value shears.graph.Value|shears.Tensor
---@return shears.shrink.TensorInfo
function DependencyGraph:get_info(trace, value)
  if not self.infos[value] then
    local tensor = trace.tensors[value] or value --[[@as shears.Tensor]]
    local info = { tensor = tensor, shape = tensor.shape, axes = {}, use_count = 0 }
    if core.is_tensor(value) and trace.written[core.get_layout(tensor)] == nil then
      info.is_fixed, info.uniform = true, find_uniform_value(tensor)
    end
    self.infos[value] = info
  end
  return self.infos[value]
end

---Pins all dimensions of a tensor that is used by something other than an operator.
---@param info shears.shrink.TensorInfo
---@param reason string
---@private
function DependencyGraph:pin(info, reason)
  info.use_count = info.use_count + 1
  for dim = 1, #info.shape do
    self.units:pin(info.axes[dim], reason)
  end
  if info.extremum then
    self.units:pin(info.extremum.source.axes[info.extremum.dim], reason)
  end
end

---@param trace shears.shrink.Trace
---@param node shears.graph.Node
---@private
function DependencyGraph:read_slot(trace, node)
  local module, value = assert(node.module):find(self.model), node.results[1]
  local slot = members.get_slot(module, node.key)
  if not (slot and symbols.is_value(value)) then
    return
  elseif not self.by_slot[slot] then
    local info = self:get_info(trace, value)
    local usage = { module = module, slot = slot, info = info, axes = {}, uses = {} }
    usage.name = node.module.base and slot:get_label() or paths.join(node.module.path, node.key)
    info.usage, info.is_slot, info.is_fixed = usage, true, true
    info.uniform = find_uniform_value(info.tensor)
    for dim, size in ipairs(info.shape) do
      if size > 1 and info.tensor:numel() > 0 then
        usage.axes[dim] = self.units:create_axis(size, create_lazy_constants(info.tensor, dim))
        info.axes[dim] = usage.axes[dim]
      end
    end
    self.usages[#self.usages + 1], self.by_slot[slot] = usage, usage
  end
  self.infos[value] = self.by_slot[slot].info
end

---@param trace shears.shrink.Trace
---@param node shears.graph.Node
---@private
function DependencyGraph:apply_rule(trace, node)
  local ctx = RuleContext(self, trace, node)
  for _, info in ipairs(ctx.operands) do
    info.use_count = info.use_count + 1
    if info.extremum and not is_extremum(ctx) then
      ctx:pin(info.extremum.source.axes[info.extremum.dim], "%s reads the index of their extremum")
    elseif info.is_slot then
      info.usage.uses[trace] = (info.usage.uses[trace] or 0) + 1
    end
  end
  dispatch_rule(ctx)
  if trace.is_dangling[node] then
    for _, info in ipairs(ctx.results) do
      ctx:pin_all(info, "the result of %s reaches no output, so what it is for is not known")
    end
  end
  self.contexts[#self.contexts + 1] = ctx
end

---An in-place write also changes the aliases of a tensor, which the graph does not record.
---@param trace shears.shrink.Trace
---@param node shears.graph.Node
---@private
function DependencyGraph:pin_aliased_writes(trace, node)
  for _, value in ipairs(symbols.collect_values(node.results)) do
    local info = self:get_info(trace, value)
    local is_shared = trace.written[core.get_layout(info.tensor)]
    if is_shared then
      self:pin(info, "they are written in place, in a tensor that shares its elements")
      info.axes, info.uniform = {}, nil
    end
    info.is_fixed = info.is_fixed and is_shared == nil
  end
end

---Finds the nodes of imported graphs that belong to a conditional, of which a trace has only one branch.
---@param model shears.Module
---@return table<shears.graph.Node, boolean>
local function find_conditional_nodes(model)
  local nodes = {}
  for _, module in ipairs(model:modules()) do
    local graph = graphs.get_graph(module) --[[@as shears.onnx.ImportedGraph?]]
    if graph and graph.add_conditional_nodes then
      graph:add_conditional_nodes(nodes)
    end
  end
  return nodes
end

---Gives the state inputs channels, which all traces share.
---@param trace shears.shrink.Trace
---@private
function DependencyGraph:create_state_axes(trace)
  for index, value in ipairs(trace.graph:get_inputs()) do
    if self.state[index] and not self.state_infos[index] then
      local info = self:get_info(trace, value)
      for dim, size in ipairs(info.shape) do
        info.axes[dim] = size > 1 and self.units:create_axis(size) or nil
      end
      self.state_infos[index] = info
    end
    self.infos[value] = self.state_infos[index]
  end
end

---Couples the channels of each state output to those of its input, and pins those of the other outputs.
---@param trace shears.shrink.Trace
---@private
function DependencyGraph:analyze_outputs(trace)
  local outputs, is_state = example.collect_results(trace.graph.results), {}
  for _, input_index in ipairs(symbols.list_keys(self.state)) do
    local input, value = self.state_infos[input_index], outputs[self.state[input_index]]
    local output = value and self:get_info(trace, value)
    if not (input and output and input.shape == output.shape) then
      local message = "state: expected an input %d and an output %d of the same shape"
      errors.fail(message, input_index, self.state[input_index])
    end
    is_state[self.state[input_index]], output.use_count = not output.extremum, output.use_count + 1
    for dim in ipairs(input.shape) do
      local input_axis, output_axis = input.axes[dim], output.axes[dim]
      if input_axis and output_axis then
        for position, unit in ipairs(input_axis) do
          self.units:join(unit, output_axis[position])
        end
      else
        self.units:pin(input_axis or output_axis, "they are state that no weight computes")
      end
    end
  end
  for index, value in ipairs(outputs) do
    if not is_state[index] then
      self:pin(self:get_info(trace, value), DependencyGraph.OUTPUT_REASON)
    end
  end
end

---@param trace shears.shrink.Trace
---@private
function DependencyGraph:analyze_trace(trace)
  local is_conditional, branch_location = find_conditional_nodes(self.model), nil
  self:create_state_axes(trace)
  for _, node in ipairs(trace.graph.nodes) do
    local origin, where = trace.origins[node], (node.where or ""):sub(1, -3)
    if node.kind == "slot" then
      self:read_slot(trace, node)
    elseif node.kind == "operator" then
      self:apply_rule(trace, node)
    else
      self:pin(self:get_info(trace, node.arguments[1]), "their values are read at " .. where)
      branch_location = branch_location or (node.varies and not is_conditional[origin] and where) or nil
    end
    self:pin_aliased_writes(trace, node)
    if is_conditional[origin] then
      for _, value in ipairs(symbols.collect_values { node.arguments, node.results }) do
        self:pin(
          self:get_info(trace, value),
          "they pass through an If or a loop, whose subgraph is not rewritten"
        )
      end
    end
  end
  self:analyze_outputs(trace)
  if branch_location then
    local reason = "the forward reads a value at %s, so other inputs may take steps that were not traced"
    for _, usage in ipairs(self.usages) do
      self.units:pin(usage.axes[usage.output_dim], reason:format(branch_location))
    end
  end
end

---Requests another analysis pass, in which the reshape `node` maps channels to a dimension other than `dim`.
---@param node shears.graph.Node
---@param dim integer
function DependencyGraph:exclude_reshape_dim(node, dim)
  local excluded_dims = self.excluded_dims[node] or {}
  self.has_converged = self.has_converged and excluded_dims[dim] == true
  self.excluded_dims[node], excluded_dims[dim] = excluded_dims, true
end

---Removing whole groups of a group normalization is exact, but coarse if they are few or coupled to each other. Then
---this requests another pass, in which every group of every such normalization loses the same positions.
---@private
function DependencyGraph:refine_normalized_groups()
  local is_coarse = false
  for _, axis in ipairs(self.normalized_groups) do
    local counts, required_count = {}, math.min(axis.reshape_choice.span, MIN_GROUP_COUNT)
    for _, unit in ipairs(axis) do
      local root = self.units:find_root(unit)
      counts[root] = (counts[root] or 0) + 1
      is_coarse = is_coarse or self.units:is_removable(root) and counts[root] * required_count > #axis
    end
  end
  for _, axis in ipairs(self.normalized_groups) do
    if is_coarse and axis.reshape_choice.span > 1 then
      self:exclude_reshape_dim(axis.reshape_choice.node, axis.reshape_choice.dim)
    end
  end
end

---Pins the channels in a statistic that would look dead because no weight reads them, and those that are state:
---state narrows only in a plan, which is compiled after the training that repairs the statistic.
---@private
function DependencyGraph:pin_unrepairable()
  local units, is_read = self.units, {}
  for _, reader in ipairs(self.readers) do
    for _, unit in ipairs(reader.axis) do
      is_read[units:find_root(unit)] = true
    end
  end
  for _, info in pairs(self.state_infos) do
    for _, axis in pairs(info.axes) do
      for _, unit in ipairs(axis) do
        is_read[units:find_root(unit)] = nil
      end
    end
  end
  for root in pairs(units.is_approximate) do
    if units:find_root(root) == root and not is_read[root] then
      units:pin({ root }, "they enter a statistic, and are state or are read by no weight")
    end
  end
end

---@param model shears.Module
---@param inputs any[] the arguments of `model.forward`
---@param options shears.shrink.AnalysisOptions?
function DependencyGraph:init(model, inputs, options)
  self.model, self.traces, self.excluded_dims = model, tracing.record_both_modes(model, inputs), {}
  self.weight_cache, self.approximate = {}, options and options.approximate
  self.state = options and options.state or {}
  repeat
    self.usages, self.readers, self.balances, self.constant_losses, self.contexts = {}, {}, {}, {}, {}
    self.units, self.by_slot, self.infos, self.has_converged = UnionFind(), {}, {}, true
    self.state_infos, self.normalized_groups = {}, {}
    for _, trace in ipairs(self.traces) do
      self:analyze_trace(trace)
    end
    if self.approximate and self.has_converged then
      self:refine_normalized_groups()
    end
  until self.has_converged
  self:pin_unrepairable()
  for _, reader in ipairs(self.readers) do
    if reader.running_mean and reader.result.use_count == 1 then
      reader.bias, reader.unfoldable_reason, reader.gains = reader.running_mean, nil, -reader.gains
    end
    if reader.bias then
      for _, count in pairs(reader.bias.uses) do
        if count > 1 then
          reader.bias, reader.unfoldable_reason = nil, "its bias is used more than once"
        end
      end
    end
  end
end

return DependencyGraph
