-- The contents of a loaded value, as plain data: its tensors, layers, ports and costs. The manual lists the fields.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local cost = require "shears.graph.cost"
local errors = require "shears.base.errors"
local evaluation = require "shears.module.evaluation"
local plan = require "shears.compile.plan"
local slots = require "shears.module.slots"
local target_selection = require "shears.mask.target_selection"
local tensors = require "shears.files.tensors"

local summary = {}

---@param prefix string
---@param name string
---@return string
local function join_names(prefix, name)
  return (prefix == "" or name == "") and prefix .. name or prefix .. "." .. name
end

---@param zeros integer
---@param count integer
---@return number
local function compute_sparsity(zeros, count)
  return zeros / math.max(count, 1)
end

---@param name string
---@param tensor shears.Tensor
---@param stored shears.Tensor[] the tensors that store it
---@param is_target boolean?
---@return table
local function describe_tensor(name, tensor, stored, is_target)
  local count, bytes = tensor:numel(), 0
  for _, part in ipairs(stored) do
    bytes = bytes + part:numel() * part:element_size()
  end
  local zeros = count - cost.count_nonzeros(tensor)
  return {
    name = name,
    dtype = stored[1].dtype,
    shape = { table.unpack(tensor.shape) },
    elements = count,
    bytes = bytes,
    zeros = zeros,
    sparsity = compute_sparsity(zeros, count),
    prunable = is_target == true,
  }
end

---Totals the rows of tensors. The sparsity is that of the default pruning targets, where there are any.
---@param result table
---@param rows table[]
---@return table result
local function add_totals(result, rows)
  local all_zeros = 0
  result.elements, result.bytes, result.weights, result.zeros = 0, 0, 0, 0
  for _, row in ipairs(rows) do
    if not row.tied_to then
      result.elements, result.bytes = result.elements + row.elements, result.bytes + row.bytes
      result.weights = result.weights + (row.prunable and row.elements or 0)
      result.zeros, all_zeros = result.zeros + (row.prunable and row.zeros or 0), all_zeros + row.zeros
    end
  end
  result.zeros = result.weights > 0 and result.zeros or all_zeros
  result.sparsity = compute_sparsity(result.zeros, result.weights > 0 and result.weights or result.elements)
  return result
end

---A weight's row has the zeros of its effective value.
---@param result table
---@param leaves shears.Leaf[]
---@return table[] mask_rows those that count as weights, but cannot be pruned
local function add_tensors(result, leaves)
  local by_name, target_by_view, first_name, mask_rows = {}, {}, {}, {}
  for _, leaf in ipairs(leaves) do
    by_name[leaf.name] = leaf.value
  end
  local targets, is_unsupported = target_selection.select_measurable_targets(by_name, {}, "inspect")
  for _, target in ipairs(targets) do
    target_by_view[tensors.get_view_key(assert(target.tensor))] = target
  end
  for _, leaf in ipairs(leaves) do
    local view = tensors.get_view_key(leaf.value)
    local target = target_by_view[view]
    local row =
      describe_tensor(leaf.name, target and target.weight or leaf.value, { leaf.value }, target ~= nil)
    row.tied_to, first_name[view] = first_name[view], first_name[view] or leaf.name
    table.insert(result.tensors, row)
    mask_rows[#mask_rows + 1] = is_unsupported[target] and row or nil
  end
  return mask_rows
end

---Lists a module's tensors as its forward reads them, before fake quantization.
---A layer is a module that has tensors or a cost of its own.
---@param result table
---@param prefix string
---@param model shears.Module
---@param costs table<string, shears.Cost>?
local function add_module(result, prefix, model, costs)
  local _ <close> = evaluation.enter(model)
  local rows_by_module, is_target = {}, {}
  for _, entry in ipairs(slots.list(model)) do
    for _, key in ipairs(entry.module:prunable_names()) do
      is_target[slots.find(entry.module, key, "prunable_names")] = true
    end
  end
  for _, entry in ipairs(slots.list(model)) do
    local slot = entry.slot
    local row = describe_tensor(
      join_names(prefix, entry.name),
      slot:read_unquantized(),
      slot:get_originals(),
      is_target[slot]
    )
    rows_by_module[entry.module] = rows_by_module[entry.module] or {}
    table.insert(rows_by_module[entry.module], row)
    table.insert(result.tensors, row)
  end
  for path, module in model:named_modules() do
    local module_cost = costs and costs[path]
    if rows_by_module[module] or module_cost then
      local layer = add_totals(
        { name = join_names(prefix, path), type = module.class_name },
        rows_by_module[module] or {}
      )
      for _, row in ipairs(rows_by_module[module] or {}) do
        layer.shape = layer.shape or row.prunable and row.shape or nil
      end
      layer.multiply_adds = costs and (module_cost and module_cost.multiply_adds or 0)
      layer.nonzero_multiply_adds = costs and (module_cost and module_cost.nonzero_multiply_adds or 0)
      table.insert(result.layers, layer)
    end
  end
end

---@param ports {name: string?, dtype: string?, shape: table?, batch_dim: integer?}[]
---@param role string? names them by their positions
---@return table[]
local function describe_ports(ports, role)
  local rows = {}
  for i, port in ipairs(ports) do
    local shape = port.shape and { table.unpack(port.shape) }
    rows[i] = {
      name = role and role .. i or port.name,
      dtype = port.dtype,
      shape = shape,
      batch_dim = port.batch_dim,
    }
  end
  return rows
end

---@param result table
---@param model shears.Module
---@param example any[]?
---@return table<string, shears.Cost>?
local function add_interface(result, model, example)
  local measurement, interface = example and cost.measure_model(model, example), model.onnx_interface
  if interface then
    result.inputs, result.outputs = describe_ports(interface.inputs), describe_ports(interface.outputs)
    result.opset = interface.opset
  elseif measurement then
    result.inputs = describe_ports(measurement.inputs, "input")
    result.outputs = describe_ports(measurement.outputs, "output")
  end
  if measurement then
    result.multiply_adds, result.nonzero_multiply_adds =
      measurement.multiply_adds, measurement.nonzero_multiply_adds
    result.example_shapes = arrays.pluck(measurement.inputs, "shape")
  end
  return measurement and measurement.by_module
end

---@param step table of a plan
---@return table
local function new_plan_layer(step)
  local matrix = step.matrix
  local layer = {
    name = matrix.name,
    type = step.opcode,
    kernel = (matrix.kernel:gsub(" kernel.*", "")),
    dtype = matrix.dtype,
  }
  layer.shape, layer.elements = { matrix.rows, matrix.columns }, matrix.rows * matrix.columns
  layer.weights, layer.zeros = layer.elements, layer.elements - matrix.nonzeros
  layer.sparsity, layer.multiply_adds, layer.nonzero_multiply_adds =
    compute_sparsity(layer.zeros, layer.weights), 0, 0
  return layer
end

---A matrix that several steps use, as those of a recurrent layer do, is one layer.
---@param compiled shears.Plan
---@return table
local function describe_plan(compiled)
  local description = plan.describe(compiled)
  local result = { kind = "plan", layers = {}, max_batch = description.max_batch, steps = #description.steps }
  result.bytes, result.session_bytes = compiled.size, description.session_size
  for _, role in ipairs { "inputs", "states", "outputs" } do
    result[role] = describe_ports(description[role])
  end
  result.weights, result.zeros, result.multiply_adds, result.nonzero_multiply_adds = 0, 0, 0, 0
  local layer_by_key = {}
  for _, step in ipairs(description.steps) do
    local matrix, sums = step.matrix, { result }
    if matrix then
      local key = ("%d %d %d %s"):format(matrix.rows, matrix.columns, matrix.nonzeros, matrix.name)
      if not layer_by_key[key] then
        layer_by_key[key] = new_plan_layer(step)
        table.insert(result.layers, layer_by_key[key])
        result.weights, result.zeros =
          result.weights + layer_by_key[key].weights, result.zeros + layer_by_key[key].zeros
      end
      sums[2] = layer_by_key[key]
    end
    local total, nonzero = cost.measure_step(step)
    for _, sum in ipairs(sums) do
      sum.multiply_adds, sum.nonzero_multiply_adds =
        sum.multiply_adds + total, sum.nonzero_multiply_adds + nonzero
    end
  end
  result.sparsity = compute_sparsity(result.zeros, result.weights)
  return result
end

---@param tensor shears.Tensor
---@return table
local function describe_single_tensor(tensor)
  local row = describe_tensor("", tensor, { tensor })
  local result = add_totals({ kind = "tensor", dtype = row.dtype, shape = row.shape }, { row })
  local finite = tensor:is_floating_point() and tensor:masked_select(tensor:isfinite()) or tensor
  result.not_finite = tensor:numel() - finite:numel()
  if finite:numel() > 0 and tensor.dtype ~= "bool" then
    result.minimum, result.maximum = finite:min():item(), finite:max():item()
  end
  return result
end

---The modules within a value, each once, and its other contents.
---@param value any
---@param error_prefix string
---@return shears.Leaf[] modules
---@return shears.Leaf[] tensors
---@return shears.Leaf[] others
function summary.partition_leaves(value, error_prefix)
  local tensor_leaves, leaves = tensors.flatten(value, error_prefix)
  local modules, others, seen = {}, {}, {}
  for _, leaf in ipairs(leaves) do
    if arguments.is_tensor_subclass(leaf.value) then
      tensor_leaves[#tensor_leaves + 1] = { name = leaf.name, value = arguments.to_dense(leaf.value) }
    elseif getmetatable(leaf.value) ~= "shears.Module" then
      others[#others + 1] = leaf
    elseif not seen[leaf.value] then
      modules[#modules + 1], seen[leaf.value] = leaf, true
    end
  end
  return modules, tensor_leaves, others
end

---@param value any
---@param error_prefix string
---@param example any[]? arguments for the one module that the value is or holds; without them nothing is run
---@return table
function summary.describe(value, error_prefix, example)
  local _ <close> = autograd.no_grad()
  if plan.is_plan(value) then
    return describe_plan(value)
  elseif core.is_tensor(value) then
    return describe_single_tensor(value)
  end
  local modules, tensor_leaves, others = summary.partition_leaves(value, error_prefix)
  local result =
    { kind = modules[1] and "model" or "table", tensors = {}, values = {}, layers = modules[1] and {} }
  for _, leaf in ipairs(modules) do
    local costs = #modules == 1 and add_interface(result, leaf.value, example) or nil
    add_module(result, leaf.name, leaf.value, costs)
  end
  local mask_rows = add_tensors(result, tensor_leaves)
  for i, leaf in ipairs(others) do
    local is_plain = arrays.contains({ "number", "string", "boolean" }, type(leaf.value))
    result.values[i] = is_plain and leaf or { name = leaf.name, object = errors.describe(leaf.value) }
  end
  add_totals(result, result.tensors)
  for _, row in ipairs(mask_rows) do
    row.prunable = false
  end
  return result
end

return summary
