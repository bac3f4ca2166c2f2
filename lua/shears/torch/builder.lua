-- Builds a module from a program, and from the tree of modules and tensors that a PyTorch file describes.
local Forward = require "shears.torch.forward"
local Module = require "shears.module"
local Ports = require "shears.torch.ports"
local analyze = require "shears.torch.analysis"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local limits = require "shears.torch.limits"
local maps = require "shears.base.maps"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local probe = require "shears.torch.probing"
local run = require "shears.graph.run"
local values = require "shears.torch.values"

local Instance, Member = values.Instance, values.Member

---A module of a PyTorch file that is not a built-in layer.
---@class shears.torch.ImportedModule: shears.Module
---@field matrix_names string[]
local ImportedModule = Module:extend "ImportedModule"

---@return string[]
function ImportedModule:prunable_names()
  return self.matrix_names
end

local RESERVED_NAMES = maps.word_set "training parametrizations class forward matrix_names default_ports"

---"constant" is left out of the state dict.
---@alias shears.torch.TensorKind "parameter"|"buffer"|"constant"

---@class shears.torch.Builder
---@field program shears.torch.Program
---@field instances shears.torch.Instance[] each after its parent
---@field contents table<shears.torch.Instance, {key: string, value: shears.torch.Instance|shears.torch.Member}[]>
---@field tensors table<shears.torch.Member, {tensor: shears.Tensor, kind: shears.torch.TensorKind}>
---@field used_paths table<string, boolean>
---@field member_count integer
---@field is_frozen boolean? the weights are constants of the code
local Builder = {}
Builder.__index = Builder

---@param program shears.torch.Program
---@param type_name string of the root module
---@return shears.torch.Builder
function Builder.new(program, type_name)
  program.root = Instance(type_name, "")
  local self = { program = program, instances = { program.root }, contents = { [program.root] = {} } }
  self.tensors, self.used_paths, self.member_count = {}, {}, 0
  return setmetatable(self, Builder)
end

---@param count integer
function Builder:count_members(count)
  self.member_count = self.member_count + count
  limits.check("the members of a model", self.member_count, limits.MAX_MEMBERS)
end

---Returns `name` as the key of a new member. One that Module reserves gains an underscore.
---@param owner shears.torch.Instance
---@param name string
---@return string
function Builder:reserve_key(owner, name)
  local key = name:gsub("[.%z]", "_")
  limits.check("the length of a module's path", #owner.path + #key, limits.MAX_PATH_LENGTH)
  while
    key == ""
    or Module[key] ~= nil
    or RESERVED_NAMES[key]
    or self.used_paths[paths.join(owner.path, key)]
  do
    key = key .. "_"
    self:count_members(1)
  end
  self:count_members(1)
  self.used_paths[paths.join(owner.path, key)] = true
  return key
end

---@param parent shears.torch.Instance
---@param name string
---@param type_name string
---@return shears.torch.Instance
function Builder:add_module(parent, name, type_name)
  local key = self:reserve_key(parent, name)
  local instance = Instance(type_name, paths.join(parent.path, key))
  limits.check("the nesting of modules", select(2, instance.path:gsub("%.", "")), limits.MAX_DEPTH)
  parent.attributes[name], self.contents[instance] = instance, {}
  table.insert(self.contents[parent], { key = key, value = instance })
  table.insert(self.instances, instance)
  return instance
end

---@param owner shears.torch.Instance
---@param name string
---@param tensor shears.Tensor
---@param kind shears.torch.TensorKind
---@return shears.torch.Member
function Builder:add_tensor(owner, name, tensor, kind)
  local member = Member(owner, self:reserve_key(owner, name))
  owner.attributes[name], self.tensors[member] = member, { tensor = tensor, kind = kind }
  table.insert(self.contents[owner], { key = member.key, value = member })
  return member
end

---Adds a tensor under its dotted name in a state dict.
---@param path string
---@param tensor shears.Tensor
---@param kind shears.torch.TensorKind
---@param type_names table<string, string>? the class of each module, by its path
function Builder:add_state_entry(path, tensor, kind, type_names)
  local owner = self.program.root
  for name, stop in path:gmatch "([^.]*)()%." do
    owner = owner.attributes[name]
      or self:add_module(owner, name, (type_names or {})[path:sub(1, stop - 1)] or "")
    if getmetatable(owner) ~= Instance then
      errors.fail("%s: expected '%s' to be a module, got a tensor", path, name)
    end
  end
  self:add_tensor(owner, path:match "[^.]*$", tensor, kind)
end

---Returns the built-in layer of `instance`, if it has exactly the file's weights.
---@param instance shears.torch.Instance
---@param description shears.torch.LayerDescription
---@param analysis shears.torch.Analysis
---@return shears.Module?
function Builder:create_layer(instance, description, analysis)
  local tensors, is_used = {}, arrays.to_set(description.keys)
  for _, entry in ipairs(self.contents[instance]) do
    if analysis.is_written[entry.value] then
      return nil
    end
    tensors[entry.key] = is_used[entry.key] and self.tensors[entry.value].tensor or nil
  end
  local layer = description.rule.create(description.args, tensors, instance.type_name) --[[@as any]]
  if
    not layer or layer.flat_weight_names and not arrays.equal(layer:flat_weight_names(), description.keys)
  then
    return nil
  end
  for _, entry in ipairs(self.contents[instance]) do
    local key, slot = entry.key, members.get_slot(layer, entry.key)
    local is_ambiguous = layer[key] ~= nil or key:find "^bias" or key:find "^weight$" or key:find "^running_"
    if is_used[key] and not (slot and tensors[key].shape == slot:shape()) then
      return nil
    elseif not is_used[key] and is_ambiguous and key ~= "num_batches_tracked" then
      return nil
    end
  end
  for _, key in ipairs((members.list(layer, "slots"))) do
    if not is_used[key] and key ~= "num_batches_tracked" then
      return nil
    end
  end
  return layer
end

---@param member shears.torch.Member
---@param analysis shears.torch.Analysis
---@param slots table<shears.Tensor, shears.Slot> of the parameters, so that tied ones stay tied
---@return shears.Slot
---@return boolean is_matrix
function Builder:create_slot(member, analysis, slots)
  local source, kind = self.tensors[member].tensor, self.tensors[member].kind
  local tensor = source:is_floating_point() and source:float() or source
  local is_matrix = analysis.is_weight[member] and tensor:dim() > 1 and tensor.dtype == "float32"
  if is_matrix and self.is_frozen then
    kind = "parameter"
  end
  if kind ~= "parameter" or analysis.is_written[member] then
    return declaration.create_buffer_slot(member.key, tensor:detach():clone(), kind ~= "constant"), false
  end
  slots[source] = slots[source] or declaration.create_parameter_slot(declaration.Parameter(tensor:clone()))
  return slots[source], is_matrix == true
end

---@param analysis shears.torch.Analysis
---@return table<shears.torch.Instance, any>
function Builder:create_modules(analysis)
  local modules, slots = {}, {}
  for index = #self.instances, 1, -1 do
    local instance = self.instances[index]
    local description, ok, layer = index > 1 and analysis.layers[instance], false, nil
    if description then
      ok, layer = run.try_call(self.create_layer, self, instance, description, analysis)
    end
    local module, matrix_names = ok and layer or ImportedModule(), {}
    for _, entry in ipairs(self.contents[instance]) do
      local member, is_matrix = modules[entry.value], false
      if not member then
        member, is_matrix = self:create_slot(entry.value --[[@as shears.torch.Member]], analysis, slots)
      end
      members.set(module, entry.key, member)
      matrix_names[#matrix_names + 1] = is_matrix and entry.key or nil
    end
    modules[instance], instance.is_layer = module, ok and layer ~= nil or nil
    if not instance.is_layer then
      module.matrix_names = matrix_names
      module.forward = self.program:find_method(instance, "forward")
        and Forward(self.program, instance, "forward")
    end
  end
  return modules
end

---Makes the attributes that the methods modify members of the modules, and those of `forward` its state.
---@param modules table<shears.torch.Instance, any>
---@param all shears.torch.Analysis of all the methods
---@param forward shears.torch.Analysis
function Builder:add_mutable_members(modules, all, forward)
  local program = self.program
  for _, instance in ipairs(self.instances) do
    for _, entry in ipairs(self.contents[instance]) do
      local member = entry.value --[[@as shears.torch.Member]]
      program.mutable_members[#program.mutable_members + 1] = all.is_written[member] and member or nil
      if forward.is_written[member] then
        local initial = modules[instance][entry.key]
        program.states[#program.states + 1] = member
        program.initial_values[#program.states] = initial:ne(0):any():item() and initial:clone() or nil
      end
    end
    for _, name in ipairs(maps.sorted_keys(all.assigned[instance] or {})) do
      local member = Member(instance, self:reserve_key(instance, name))
      modules[instance][member.key], instance.attributes[name] = instance.attributes[name], member
      table.insert(program.mutable_members, member)
    end
  end
  program.writes_in_place = all.writes_in_place
end

---@param analysis shears.torch.Analysis
---@return string[]
local function list_unsupported(analysis)
  return arrays.map(maps.sorted_keys(analysis.unsupported), function(construct)
    return ("%s, in %s"):format(construct, analysis.unsupported[construct])
  end)
end

---Lists the sizes that a row of an input may have, the most likely first.
---@param analysis shears.torch.Analysis
---@return integer[]
function Builder:list_widths(analysis)
  local widths, is_listed = {}, {}
  for _, size in ipairs(analysis.sizes) do
    size = self.tensors[size] and self.tensors[size].tensor.shape[-1] or size
    if math.type(size) == "integer" and size > 0 and size <= limits.MAX_LENGTH and not is_listed[size] then
      widths[#widths + 1], is_listed[size] = size, true
    end
  end
  return widths
end

---@param inputs {name: string?, shape: integer[]?, dtype: string?}[]? what the file says about each input
---@param output_names string[]?
---@return shears.Module
function Builder:build(inputs, output_names)
  local program, root = self.program, self.program.root
  local forward_name = program:find_method(root, "forward__0") and "forward__0" or "forward"
  local definition = program:find_method(root, forward_name)
    or errors.fail("expected %s to have a method `forward`, got none", root.type_name)
  local method_names = { forward_name }
  for _, name in ipairs(maps.sorted_keys(program:find_definition(root.type_name).methods)) do
    method_names[#method_names + 1] = not (name:find "^_" or name:find "^forward_?_?%d*$") and name or nil
  end
  local all = analyze(program, method_names, {})
  local forward = method_names[2] and analyze(program, { forward_name }, all.assigned) or all
  program.unsupported = list_unsupported(forward)
  if forward.is_rejected then
    program.reject(program.unsupported)
  end

  local modules, ports = self:create_modules(all), Ports(program)
  local module = modules[root]
  self:add_mutable_members(modules, all, forward)
  for index, name in ipairs(method_names) do
    module[index == 1 and "forward" or self:reserve_key(root, name)] = Forward(program, root, name)
  end
  for index = 2, #definition.parameters do
    local parameter, input = definition.parameters[index], (inputs or {})[index - 1] or {}
    ports.names[index - 1] = input.name or parameter.name
    if not parameter.default then
      ports.inputs[#ports.inputs + 1] = maps.merge({ name = parameter.name }, input)
    end
  end
  module.default_ports, ports.output_names = ports, output_names
  module:eval()
  core.set_rng_state(core.create_rng_state(0))
  probe(module, ports, self:list_widths(forward), forward.last_column)
  return module
end

return Builder
