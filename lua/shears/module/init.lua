-- `sh.nn.Module`, the base of layers, models and links. Its instances are userdata.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local call_stack = require "shears.module.call_stack"
local core = require "shears.core"
local declaration = require "shears.module.declaration"
local errors = require "shears.base.errors"
local fields = require "shears.module.fields"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local state_dict = require "shears.module.state_dict"
local parameter_owners = require "shears.module.parameter_owners"
local tree = require "shears.module.tree"

---@class shears.Module
local Module = require "shears.module.base_class"

---Internal: an instance on which `init` has not run.
---@return any
function Module:allocate()
  return core.new_module { class = self, fields = { training = true } }
end

---Computes the module's results. Classes override it; callers use `module(...)`, which also runs the hooks.
---@param ... any
---@return any ...
function Module:forward(...) -- luacheck: no unused args
  errors.fail("%s has no forward", self.class_name)
end

---Whether, as a link, its result depends only on its inputs, its own tensors, its fields and its mode.
---@return boolean
function Module:is_pure()
  return self.pure == true
end

---The text that is printed between the parentheses.
---@return string
function Module:extra_repr() -- luacheck: no unused args
  return ""
end

---The keys of this module's own tensors that are pruned by default.
---@return string[]
function Module:prunable_names() -- luacheck: no unused args
  return {}
end

---The same as assigning a parameter to a field.
---@param name string
---@param param shears.Tensor?
function Module:register_parameter(name, param)
  fields.check_name(self, name)
  if param == nil then
    members.set(self, name, nil)
  elseif declaration.is_parameter(param) or declaration.find_tied_slot(param) then
    fields.set_parameter(self, name, param)
  else
    errors.raise_expected(fields.get_label(self, name), "an sh.nn.Parameter or nil", param)
  end
end

local parse_buffer = arguments.create_parser(
  "register_buffer",
  { { "name", "string" }, { "tensor", "any?" }, { "persistent", "boolean", true } }
)

---Registers a tensor that is part of the state, but is not trained.
---@param ... any name, tensor, persistent (false omits it from state dicts)
function Module:register_buffer(...)
  local args = parse_buffer(...)
  fields.check_name(self, args.name)
  local record, label = core.get_record(self), fields.get_label(self, args.name)
  local old_member = members.get(self, args.name)
  local is_buffer = members.is_slot(old_member) and old_member:get_parts().is_buffer
  if old_member and (not is_buffer or old_member:has_links() or old_member:get_mask()) then
    errors.fail("%s: the name is in use by a member that is not a plain buffer", label)
  elseif args.tensor == nil then
    record.nil_buffers = record.nil_buffers or {}
    record.nil_buffers[args.name] = { persistent = args.persistent }
  end
  local slot = args.tensor ~= nil and declaration.create_buffer_slot(label, args.tensor, args.persistent)
    or nil
  members.set(self, args.name, slot)
end

---The same as assigning a module to a field.
---@param name string
---@param module shears.Module?
function Module:add_module(name, module)
  fields.check_name(self, name)
  fields.set(self, name, arguments.check(fields.get_label(self, name), module, "module?"))
end

---@param entries shears.Named[]
---@param prefix string?
---@return fun(): string?, any
local function iterate_entries(entries, prefix)
  local index = 0
  return function()
    index = index + 1
    local entry = entries[index]
    if entry then
      return entry.name == "" and (prefix or "") or paths.join(prefix or "", entry.name), entry.value
    end
  end
end

---@param module shears.Module
---@return shears.Named[]
local function list_children(module)
  local entries, visited = {}, {}
  local names, children = members.list(module, "children")
  for index, child in ipairs(children) do
    if not visited[child] then
      entries[#entries + 1], visited[child] = { name = names[index], value = child }, true
    end
  end
  return entries
end

---The direct submodules, without duplicates.
---@return shears.Module[]
function Module:children()
  return arrays.pluck(list_children(self), "value")
end

---Iterates over the names and modules of `children`.
---@return fun(): string?, shears.Module
function Module:named_children()
  return iterate_entries(list_children(self))
end

---This module and all of its descendants, including links.
---@return shears.Module[]
function Module:modules()
  return arrays.pluck(tree.list_modules(self), "value")
end

local PREFIX, RECURSE = { "prefix", "string", "" }, { "recurse", "boolean", true }
local parse_prefix = arguments.create_parser("named_modules", { PREFIX })

---Iterates over the dotted names and the modules of `modules`.
---@param ... any prefix
---@return fun(): string?, shears.Module
function Module:named_modules(...)
  return iterate_entries(tree.list_modules(self), parse_prefix(...).prefix)
end

local parse_parameters = arguments.create_parser("parameters", { RECURSE })
local parse_named_parameters = arguments.create_parser("named_parameters", { PREFIX, RECURSE })
local parse_buffers = arguments.create_parser("buffers", { RECURSE })
local parse_named_buffers = arguments.create_parser("named_buffers", { PREFIX, RECURSE })

---An array of the tensors that an optimizer updates, in declaration order and without duplicates. Iterate
---over it with `ipairs`.
---@param ... any recurse
---@return shears.Tensor[]
function Module:parameters(...)
  local entries = tree.list_tensors(self, false, not parse_parameters(...).recurse)
  return parameter_owners.record_array(arrays.pluck(entries, "value"), self)
end

---Iterates over the dotted names and the tensors of `parameters`.
---@param ... any prefix, recurse
---@return fun(): string?, shears.Tensor
function Module:named_parameters(...)
  local args = parse_named_parameters(...)
  return iterate_entries(tree.list_tensors(self, false, not args.recurse), args.prefix)
end

---The tensors that are part of the state but are not trained, without duplicates.
---@param ... any recurse
---@return shears.Tensor[]
function Module:buffers(...)
  return arrays.pluck(tree.list_tensors(self, true, not parse_buffers(...).recurse), "value")
end

---Iterates over the dotted names and the tensors of `buffers`.
---@param ... any prefix, recurse
---@return fun(): string?, shears.Tensor
function Module:named_buffers(...)
  local args = parse_named_buffers(...)
  return iterate_entries(tree.list_tensors(self, true, not args.recurse), args.prefix)
end

---Resolves the dotted name `target`. It descends through the children that the name starts with, and searches
---only the last of them.
---@param root shears.Module
---@param kind "submodule"|"parameter"|"buffer"
---@param target any
---@return any
local function find_by_name(root, kind, target)
  local function list_entries(module, shallow)
    return kind == "submodule" and tree.list_modules(module, shallow)
      or tree.list_tensors(module, kind == "buffer", shallow)
  end
  local module, remainder = root, arguments.check(("get_%s: target"):format(kind), target, "string")
  for name, next_index in target:gmatch "([^.]+)%.?()" do
    local member = members.get(module, name)
    if not arguments.is_module(member) then
      break
    end
    module, remainder = member, target:sub(next_index)
  end
  if kind == "submodule" and remainder == "" then
    return module
  end
  for _, entry in ipairs(list_entries(module, true)) do
    if entry.name == remainder then
      return entry.value
    end
  end
  local names = arrays.pluck(list_entries(root), "name")
  errors.raise_unknown("get_" .. kind, kind == "submodule" and "module" or kind, target, names)
end

---Returns the module that `named_modules` lists under the name `target`.
---@param target string
---@return shears.Module
function Module:get_submodule(target)
  return find_by_name(self, "submodule", target)
end

---Returns the parameter that `named_parameters` lists under the name `target`.
---@param target string
---@return shears.Tensor
function Module:get_parameter(target)
  return find_by_name(self, "parameter", target)
end

---Returns the buffer that `named_buffers` lists under the name `target`.
---@param target string
---@return shears.Tensor
function Module:get_buffer(target)
  return find_by_name(self, "buffer", target)
end

---Calls `fn` on every descendant, children before their parent, and then on this module.
---@param fn fun(module: shears.Module)
---@return shears.Module self
function Module:apply(fn)
  arguments.check("apply: fn", fn, "function")
  local visited = {}
  local function visit(module)
    visited[module] = true
    for _, child in ipairs(module:children()) do
      if not visited[child] then
        visit(child)
      end
    end
    fn(module)
  end
  visit(self)
  return self
end

---With "float32", converts the parameters and buffers that have another float type. "cpu" changes nothing. There are
---no other devices, and no other type is differentiated.
---@param target "cpu"|"float32"
---@return shears.Module self
function Module:to(target)
  if target == "cpu" then
    return self
  elseif target ~= "float32" then
    errors.raise_expected("to: target", '"cpu" or "float32", the only supported device and dtype', target)
  end
  local conversions = {}
  for _, entry in ipairs(tree.list_slots(self)) do
    for _, original in ipairs(entry.slot:get_originals()) do
      if original:is_floating_point() and original.dtype ~= target then
        conversions[original] = original:float()
      end
    end
  end
  for original, values in pairs(conversions) do
    original.data = values
  end
  return self
end

---The modules whose `train` is running, to stop the recursion in a cycle.
local is_in_train = setmetatable({}, { __mode = "k" })

local parse_train = arguments.create_parser("train", { { "mode", "boolean", true } })

---Sets the mode of this module and of its descendants. A class may override it.
---@param ... any mode
---@return shears.Module self
function Module:train(...)
  local mode = parse_train(...).mode
  local submodules = self:children()
  local _, slots = members.list(self, "slots")
  for _, slot in ipairs(slots) do
    arrays.extend(submodules, slot:get_links())
    submodules[#submodules + 1] = slot:get_quantizer()
  end
  if self.training ~= mode then
    self.training = mode
  end
  local _ <close> = setmetatable({}, {
    __close = function()
      is_in_train[self] = nil
    end,
  })
  is_in_train[self] = true
  for _, module in ipairs(submodules) do
    if not is_in_train[module] then
      module:train(mode)
    end
  end
  return self
end

---The same as `train(false)`.
---@return shears.Module self
function Module:eval()
  return self:train(false)
end

local parse_zero_grad = arguments.create_parser("zero_grad", { { "set_to_none", "boolean", true } })

---Sets the gradients of the parameters to nil, or with `set_to_none = false` fills them with zeros.
---@param ... any set_to_none
function Module:zero_grad(...)
  local set_to_none = parse_zero_grad(...).set_to_none
  for _, parameter in ipairs(self:parameters()) do
    if set_to_none then
      parameter.grad = nil
    elseif parameter.grad then
      parameter.grad:zero_()
    end
  end
end

local parse_requires_grad =
  arguments.create_parser("requires_grad_", { { "requires_grad", "boolean", true } })

---Freezes or unfreezes the float32 parameters.
---@param ... any requires_grad
---@return shears.Module self
function Module:requires_grad_(...)
  local requires_grad = parse_requires_grad(...).requires_grad
  for _, parameter in ipairs(self:parameters()) do
    parameter.requires_grad = requires_grad and parameter.dtype == "float32"
  end
  return self
end

---A table from names to tensors, which share the module's elements. With `plain`, the effective weights under
---their plain names.
---@param options {plain: boolean?, prefix: string?}?
---@return table<string, shears.Tensor>
function Module:state_dict(options)
  local args = arguments.parse_options("state_dict", options, { { "plain", "boolean", false }, PREFIX })
  return (state_dict.collect(self, args))
end

local parse_load = arguments.create_parser(
  "load_state_dict",
  { { "state_dict", "table" }, { "strict", "boolean", true }, PREFIX }
)

---Loads a state dict, and adds the masks and weight norms that its keys imply. If it does not match the
---module, nothing changes. With a `prefix`, only the keys that start with it are read.
---@param ... any state_dict, strict, prefix
---@return {missing_keys: string[], unexpected_keys: string[]}
function Module:load_state_dict(...)
  local args = parse_load(...)
  return state_dict.load(self, args.state_dict, args)
end

---Calls `hook(module, inputs, outputs...)` after each call. Results that it returns replace the outputs.
---@param hook fun(module: shears.Module, inputs: any[], ...: any): ...
---@return shears.HookHandle
function Module:register_forward_hook(hook)
  arguments.check("register_forward_hook: hook", hook, "function")
  return call_stack.HookHandle(self, "hooks", hook)
end

---Calls `hook(module, inputs)` before each call. A tensor or an array that it returns replaces the inputs.
---@param hook fun(module: shears.Module, inputs: any[]): any
---@return shears.HookHandle
function Module:register_forward_pre_hook(hook)
  arguments.check("register_forward_pre_hook: hook", hook, "function")
  return call_stack.HookHandle(self, "pre_hooks", hook)
end

core.extend_metatable("shears.Module", {
  __newindex = fields.set,
  __call = call_stack.call,
  __tostring = require "shears.module.printing",
  __pairs = function(module)
    errors.raise_expected("pairs", "a table (use :named_children() or :named_parameters())", module)
  end,
  __len = function(module)
    local override = module.class.__len
    return override and override(module) or members.count_indexed_children(module)
  end,
})

return Module
