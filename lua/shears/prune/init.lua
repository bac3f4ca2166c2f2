-- `sh.prune`: the functions of torch.nn.utils.prune, on slots. Each combines with the existing mask.
local amount = require "shears.prune.amount"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local errors = require "shears.base.errors"
local masks = require "shears.mask.masks"
local methods = require "shears.prune.methods"
local scope_guard = require "shears.base.scope_guard"
local slots = require "shears.module.slots"
local target_selection = require "shears.mask.target_selection"

local prune = {}

---The `pruning_method` that ranks by magnitude.
prune.L1Unstructured = "L1Unstructured"

---The `pruning_method` that ranks at random.
prune.RandomUnstructured = "RandomUnstructured"

local MODULE, NAME = { "module", "module" }, { "name", "string" }
local AMOUNT, DIM, SCORES = { "amount", "number?" }, { "dim", "position" }, { "importance_scores", "tensor?" }
local MASK = { "mask", "tensor" }

local parse = {}
for name, parameters in pairs {
  l1_unstructured = { MODULE, NAME, AMOUNT, SCORES },
  random_unstructured = { MODULE, NAME, AMOUNT },
  ln_structured = { MODULE, NAME, AMOUNT, { "n", "number|string" }, DIM, SCORES },
  random_structured = { MODULE, NAME, AMOUNT, DIM },
  global_unstructured = {
    { "parameters", "array" },
    AMOUNT,
    { "pruning_method", "any", prune.L1Unstructured },
    { "importance_scores", "table?" },
  },
} do
  parse[name] = amount.create_parser(name, parameters)
end
for name, parameters in pairs {
  identity = { MODULE, NAME },
  custom_from_mask = { MODULE, NAME, MASK },
  set_mask = { MODULE, NAME, MASK },
  remove = { MODULE, NAME },
  is_pruned = { MODULE },
  from_zeros = { { "model", "module" }, { "include", "any?" }, { "exclude", "any?" } },
} do
  parse[name] = arguments.create_parser(name, parameters)
end

---Parses the arguments of `function_name`, and looks up the tensor that they name.
---@param function_name string
---@return table args
---@return shears.PruneItem
local function parse_and_find(function_name, ...)
  local args = parse[function_name](...)
  return args, methods.find_tensor(args.module, args.name, function_name, args.importance_scores)
end

---@param function_name "l1_unstructured"|"random_unstructured"
---@return shears.Module
local function prune_unstructured(function_name, ...)
  local args, item = parse_and_find(function_name, ...)
  local undo <close> = scope_guard.new()
  methods.prune_unstructured({ item }, args, function_name == "random_unstructured", item.name, undo)
  undo:cancel()
  return args.module
end

---Masks the weights, or `importance_scores`, of lowest magnitude.
---@overload fun(module: shears.Module, name: string, amount: shears.Amount, importance_scores: shears.Tensor?)
---@return shears.Module module
function prune.l1_unstructured(...)
  return prune_unstructured("l1_unstructured", ...)
end

---Masks weights at random.
---@overload fun(module: shears.Module, name: string, amount: shears.Amount): shears.Module
---@return shears.Module module
function prune.random_unstructured(...)
  return prune_unstructured("random_unstructured", ...)
end

---Masks the channels along `dim` with the lowest `n`-norm. `n` is a number, infinities included, or "fro".
---@overload fun(module: shears.Module, name: string, amount: shears.Amount, n: number|"fro", dim: integer)
---@return shears.Module module
function prune.ln_structured(...)
  local args, item = parse_and_find("ln_structured", ...)
  local n = args.n == "fro" and 2 or args.n
  if type(n) == "string" then
    errors.raise_expected("ln_structured: n", 'a number or "fro"', n)
  end
  methods.prune_structured(item, args, args.dim, n --[[@as number]])
  return args.module
end

---Masks channels along `dim` at random.
---@overload fun(module: shears.Module, name: string, amount: shears.Amount, dim: integer): shears.Module
---@return shears.Module module
function prune.random_structured(...)
  local args, item = parse_and_find("random_structured", ...)
  methods.prune_structured(item, args, args.dim)
  return args.module
end

---@param method any
---@return boolean
local function is_random(method)
  if method == prune.RandomUnstructured or method == prune.random_unstructured then
    return true
  elseif method ~= prune.L1Unstructured and method ~= prune.l1_unstructured then
    local expected = "sh.prune.L1Unstructured or sh.prune.RandomUnstructured"
    errors.raise_expected("global_unstructured: pruning_method", expected, method)
  end
  return false
end

---Looks up the tensors that `parameters` names, without duplicates of tied tensors.
---@param parameters table
---@param scores table
---@return shears.PruneItem[]
local function find_tensors(parameters, scores)
  local error_prefix, items, by_slot, valid_keys = "global_unstructured", {}, {}, {}
  for i, pair in ipairs(parameters) do
    if not arguments.is_array(pair) then
      errors.raise_expected(("%s: parameters[%d]"):format(error_prefix, i), "{module, name}", pair)
    end
    local item = methods.find_tensor(pair[1], pair[2], error_prefix, scores[i] or scores[pair])
    if not by_slot[item.slot] then
      by_slot[item.slot], items[#items + 1] = item, item
    end
    by_slot[item.slot].scores = by_slot[item.slot].scores or item.scores
    valid_keys[i], valid_keys[pair] = true, true
  end
  if #items == 0 then
    errors.fail("%s: parameters: expected at least one {module, name}", error_prefix)
  end
  for key in pairs(scores) do
    if not valid_keys[key] then
      errors.raise_expected(
        error_prefix .. ": importance_scores",
        "an index or a pair of `parameters` as key",
        key
      )
    end
  end
  return items
end

---Ranks the weights of several tensors together, and warns if one becomes fully masked. `importance_scores`
---is keyed by the indices or by the pairs of `parameters`.
---@overload fun(parameters: [shears.Module, string][], amount: shears.Amount, options: table?)
function prune.global_unstructured(...)
  local args = parse.global_unstructured(...)
  local items = find_tensors(args.parameters, args.importance_scores or {})
  local undo <close> = scope_guard.new()
  methods.prune_unstructured(items, args, is_random(args.pruning_method), "global_unstructured", undo)
  for _, item in ipairs(items) do
    local size = arrays.product(item.slot:shape())
    if size > 0 and masks.count_kept(item.slot:get_mask(), size) == 0 then
      errors.warn("global_unstructured: %s is fully masked (sh.Pruner keeps one weight)", item.name)
    end
  end
  undo:cancel()
end

---Adds a mask that keeps all weights, unless the tensor has a mask.
---@overload fun(module: shears.Module, name: string): shears.Module
---@return shears.Module module
function prune.identity(...)
  local args, item = parse_and_find("identity", ...)
  if not item.slot:get_mask() then
    item.slot:set_mask(masks.create_full(item.slot:shape()))
  end
  return args.module
end

---Masks the weights where `mask` is 0, in addition to those already masked.
---@overload fun(module: shears.Module, name: string, mask: shears.Tensor): shears.Module
---@return shears.Module module
function prune.custom_from_mask(...)
  local args, item = parse_and_find("custom_from_mask", ...)
  item.slot:set_mask(masks.check_and_pack(args.mask, item.slot:shape(), item.name, item.slot:get_mask()))
  return args.module
end

---Replaces the mask, which can also unmask weights.
---@overload fun(module: shears.Module, name: string, mask: shears.Tensor): shears.Module
---@return shears.Module module
function prune.set_mask(...)
  local args, item = parse_and_find("set_mask", ...)
  item.slot:set_mask(masks.check_and_pack(args.mask, item.slot:shape(), item.name))
  return args.module
end

---Writes the zeros into the parameter or buffer, and removes the mask.
---@overload fun(module: shears.Module, name: string): shears.Module
---@return shears.Module module
function prune.remove(...)
  local args, item = parse_and_find("remove", ...)
  if not item.slot:get_mask() then
    errors.fail("%s is not pruned, so there is no mask to remove", item.name)
  end
  item.slot:remove_mask()
  return args.module
end

---Returns true if any tensor of the module or its submodules has a mask.
---@overload fun(module: shears.Module): boolean
---@return boolean
function prune.is_pruned(...)
  for _, entry in ipairs(slots.list(parse.is_pruned(...).module)) do
    if entry.slot:get_mask() then
      return true
    end
  end
  return false
end

---Converts the zeros in a model's default targets to masks. A tensor without zeros gets no mask.
---@overload fun(model: shears.Module, options: {include: shears.Selectors?, exclude: shears.Selectors?}?)
---@return shears.Module model
function prune.from_zeros(...)
  local args = parse.from_zeros(...)
  local undo <close> = scope_guard.new()
  for _, target in ipairs(target_selection.select_targets(args.model, args, "from_zeros")) do
    local mask, size = masks.pack(target.weight), arrays.product(target:shape())
    if masks.count_kept(mask, size) < size then
      target:set_packed_mask(mask, undo)
    end
  end
  undo:cancel()
  return args.model
end

return prune
