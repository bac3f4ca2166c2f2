-- Handlers for PyTorch's pickle globals.
local Storages = require "shears.files.torch.storages"
local container_metadata = require "shears.base.container_metadata"
local core = require "shears.core"
local densify = require "shears.files.torch.densify"
local python = require "shears.files.pickle.python"

---Handles a wrapper that adds only a type, a device or `requires_grad` to its first argument.
---@param value any
---@return any
local function unwrap(_, value)
  return value
end

local COMMON = {
  ["torch._utils._rebuild_parameter"] = unwrap,
  ["torch._utils._rebuild_parameter_with_state"] = unwrap,
  ["torch._utils._rebuild_device_tensor_from_cpu_tensor"] = unwrap,
  ["torch._utils._rebuild_device_tensor_from_numpy"] = unwrap,
  ["torch._utils._rebuild_xla_tensor"] = unwrap,
  ["torch._utils._rebuild_sparse_tensor"] = densify.from_sparse,
  ["torch.nn.parameter.Parameter"] = unwrap,
  ["torch.Size"] = unwrap,
  ["torch.serialization._get_layout"] = unwrap,
  ["torch.torch_version.TorchVersion"] = unwrap,
  ["torch.jit._pickle.restore_type_tag"] = unwrap,
  ["torch.jit._pickle.build_tensorlist"] = unwrap,
  ["torch.jit._pickle.build_intlist"] = unwrap,
  ["torch.jit._pickle.build_doublelist"] = unwrap,
  ["torch.jit._pickle.build_boollist"] = unwrap,
  ["torch.device"] = function(_, kind, index)
    if type(kind) == "string" and #kind < 64 then
      return math.type(index) == "integer" and kind .. ":" .. index or kind
    end
  end,
}
setmetatable(COMMON, { __index = python.functions })

---Applies the lazy negation (`neg` flag) of a view.
---@param vm shears.Unpickler
---@param view shears.Tensor
---@param flags any
---@return shears.Tensor
local function apply_flags(vm, view, flags)
  if container_metadata.get_kind(flags) == "dict" and flags.neg == true then
    core.consume_decompression_limit(vm.file, view:numel() * view:element_size())
    return vm:expect(view.dtype ~= "bool", "numbers to negate", view):neg():to(view.dtype)
  end
  return view
end

---@param read shears.StorageReader
---@return shears.PickleHandlers
return function(read)
  local storages, functions = Storages.new(read), setmetatable({}, { __index = COMMON })

  local function rebuild(vm, storage, offset, shape, strides, _, _, flags)
    return apply_flags(vm, storages:get_view(vm, storage, offset, shape, strides), flags)
  end
  functions["torch._utils._rebuild_tensor"] = rebuild
  functions["torch._utils._rebuild_tensor_v2"] = rebuild
  functions["torch._utils._rebuild_tensor_v3"] = function(vm, raw, offset, shape, strides, _, _, dtype, flags)
    local storage = storages:reinterpret(vm, raw, Storages.parse_element_type(vm, dtype))
    return rebuild(vm, storage, offset, shape, strides, nil, nil, flags)
  end
  functions["torch._utils._rebuild_qtensor"] = function(vm, storage, offset, shape, strides, parameters)
    return densify.from_quantized(vm, rebuild(vm, storage, offset, shape, strides), parameters)
  end
  -- A subclass of Tensor, or a tensor with attributes.
  functions["torch._tensor._rebuild_from_type_v2"] = function(vm, inner, _, inner_arguments)
    local name = container_metadata.get_kind(inner) == "name" and container_metadata.get(inner).class or ""
    local handler = name:find "^torch%._utils%." and functions[name] or nil
    return handler and handler(vm, table.unpack(vm:check_sequence(inner_arguments), 1, 8))
  end
  functions["torch._tensor._rebuild_from_type"] = functions["torch._tensor._rebuild_from_type_v2"]

  local function resolve_storage(vm, id)
    return storages:resolve(vm, id)
  end
  return { functions = functions, setters = python.setters, persistent = resolve_storage }
end
