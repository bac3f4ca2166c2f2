-- shears: train, prune and compile neural networks from Lua.
local autograd = require "shears.tensor.autograd"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local generator = require "shears.tensor.generator"
local maps = require "shears.base.maps"
local tensor = require "shears.tensor"

---The table that `require "shears"` returns.
---@class shears
---@field [string] any every public operator on tensors, and the lazily loaded fields
local sh = {
  ---Gradient computation, and operators with custom gradients.
  autograd = { backward = autograd.backward, grad = autograd.grad, Function = autograd.Function },
  no_grad = autograd.no_grad,
  enable_grad = autograd.enable_grad,
  set_grad_enabled = autograd.set_grad_enabled,
  is_grad_enabled = autograd.is_grad_enabled,
  Generator = generator.Generator,
  manual_seed = generator.manual_seed,
  ---Returns a copy of the state of the default random generator.
  ---@type fun(): shears.Tensor
  get_rng_state = core.get_rng_state,
  ---Restores the default random generator to a state from `sh.get_rng_state`.
  ---@type fun(new_state: shears.Tensor)
  set_rng_state = core.set_rng_state,
  ---Returns the number of bytes that the library has allocated, and its peak.
  ---@type fun(): integer, integer
  memory = core.get_memory_usage,
}

maps.merge(sh, tensor.functions)

---Two functions share this name. `sh.trace(model)` records the model's operators as a module that shares its
---weights and children; the model, its buffers and the random state are unchanged. `sh.trace(matrix)` is
---`torch.trace`: it returns the sum of the diagonal, as a tensor.
---@overload fun(model: shears.Module|function, options: shears.TraceOptions?): shears.Module
---@overload fun(input: shears.Tensor): shears.Tensor
---@param input any
---@param ... any
---@return any
function sh.trace(input, ...)
  if core.is_tensor(input) then
    return tensor.functions.trace(input, ...)
  end
  return require("shears.graph").trace(input, ...)
end

-- Lazily loaded fields of `sh`: the name of a module, and optionally one of its fields.
local LAZY_FIELDS = {
  Pruner = { "shears.pruner" },
  QuantizedTensor = { "shears.tensor.quantized" },
  Search = { "shears.search" },
  SparseTensor = { "shears.tensor.sparse" },
  Tensor = { "shears.tensor.subclass", "Tensor" },
  compile = { "shears.compile" },
  ---Batches from tensors.
  data = { "shears.train.data" },
  ---The data of the bundled recipes.
  datasets = { "shears.train.datasets" },
  deepcopy = { "shears.serialize", "deepcopy" },
  distill = { "shears.distill", "distill" },
  evaluate = { "shears.train", "evaluate" },
  ---Factorizations and solvers, as in `torch.linalg`.
  linalg = { "shears.tensor.linalg" },
  load = { "shears.files", "load" },
  ---Layers, losses and containers, as in `torch.nn`.
  nn = { "shears.nn" },
  ---The operators that imported ONNX models can use.
  onnx = { "shears.onnx" },
  ---Optimizers, as in `torch.optim`.
  optim = { "shears.optim" },
  ---Weights that are computed from other tensors, as in `torch.nn.utils.parametrize`.
  parametrize = { "shears.parametrize" },
  ---Predefined parametrizations, as in `torch.nn.utils.parametrizations`.
  parametrizations = { "shears.parametrize.parametrizations" },
  ---Masks on single tensors, as in `torch.nn.utils.prune`. Each function adds to the existing mask.
  prune = { "shears.prune" },
  ---Training for int8, and conversion to it, as in `torch.ao.quantization`.
  quant = { "shears.quant" },
  recalibrate = { "shears.distill", "recalibrate" },
  recipe = { "shears.host.recipe" },
  remove_weight_norm = { "shears.parametrize.weight_norm", "remove" },
  report = { "shears.report", "report" },
  rewind = { "shears.prune.rewind" },
  save = { "shears.files", "save" },
  ---Sparsity as a function of the step, for `sh.Pruner`. `p` is `(step - start) / (finish - start)`.
  schedule = { "shears.pruner.sparsity_schedules" },
  sensitivity = { "shears.train.sensitivity" },
  sparse_coo_tensor = { "shears.tensor.sparse", "from_entries" },
  ---The classes of `torch.ao.pruning`, on the same masks as `sh.prune`.
  sparsifier = { "shears.sparsifier" },
  shrink = { "shears.shrink" },
  sparsity = { "shears.mask.sparsity" },
  train = { "shears.train", "train" },
  weight_norm = { "shears.parametrize.weight_norm", "apply" },
}

-- The fields that PyTorch has in `torch.nn.utils`.
local NN_UTILS_ALIASES = { "parametrizations", "parametrize", "prune", "remove_weight_norm", "weight_norm" }

class.deepcopy = function(value)
  return sh.deepcopy(value)
end

---Raises an error if `name` resembles a known name. Other names read as nil, for feature tests.
---@param error_prefix string
---@param name any
---@param known_names string[]
local function check_spelling(error_prefix, name, known_names)
  if errors.find_nearest(name, known_names) and name:find "^[%w_]+$" then
    errors.raise_unknown(error_prefix, "name", name, known_names)
  end
end

---@param name any
---@return any
local function load_field(_, name)
  local source = LAZY_FIELDS[name]
  if not source then
    local known_names = maps.sorted_keys(LAZY_FIELDS)
    for key in next, sh do
      if type(key) == "string" then
        known_names[#known_names + 1] = key
      end
    end
    table.sort(known_names)
    return check_spelling("sh", name, known_names)
  end
  local module = require(source[1])
  local value = source[2] and module[source[2]] or module
  if type(value) == "table" and not getmetatable(value) then
    setmetatable(value, {
      __index = function(namespace, key)
        return check_spelling("sh." .. name, key, maps.sorted_keys(namespace))
      end,
    })
  end
  if name == "nn" then
    require("shears.nn.namespace").set_aliases(value.utils, sh, NN_UTILS_ALIASES)
  end
  sh[name] = value
  return value
end

---@return function, table
local function iterate_fields()
  for _, name in ipairs(maps.sorted_keys(LAZY_FIELDS)) do
    load_field(sh, name)
  end
  return next, sh
end

return setmetatable(sh, { __index = load_field, __pairs = iterate_fields })
