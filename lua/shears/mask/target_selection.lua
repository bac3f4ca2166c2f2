-- Selects the tensors to prune from the default targets and the options `include` and `exclude`.
local Target = require "shears.mask.target"
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local key_classification = require "shears.mask.key_classification"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local slots = require "shears.module.slots"
local tensors = require "shears.files.tensors"

local target_selection = {}

---A predicate, or a glob over tensor names in which `*` matches any characters and `?` matches one.
---@alias shears.Selector string|(fun(name: string, module: shears.Module?): boolean?)

---One selector or an array. A selector applies to other tensors only if it matches no default target.
---@alias shears.Selectors shears.Selector|shears.Selector[]

---A tensor that `include` can select.
---@class shears.Candidate
---@field target shears.Target
---@field aliases {name: string, module: shears.Module?}[] several if it is tied
---@field default boolean?
---@field unsupported string? why this weight of a table of tensors cannot be pruned
---@field is_measurable boolean? an unsupported weight has a mask, which gives its sparsity
---@field index integer among all candidates of the model

---@class shears.Candidates
---@field [integer] shears.Candidate
---@field by_name table<string, shears.Candidate>? by alias; set only on the full list of a model

---@param model shears.Module
---@return shears.Candidate[]
local function list_module_candidates(model)
  local candidates, by_slot = {}, {}
  for _, entry in ipairs(slots.list(model)) do
    local original = entry.slot:get_originals()[1]
    if core.is_parameter(original) and (original:is_floating_point() or entry.slot:has_links()) then
      by_slot[entry.slot] = { target = Target(entry.name, entry.module, entry.key, model), aliases = {} }
      table.insert(candidates, by_slot[entry.slot])
    end
  end
  for path, module in model:named_modules() do
    for _, key in ipairs((members.list(module, "slots"))) do
      local candidate = by_slot[members.get_slot(module, key)]
      if candidate then
        table.insert(candidate.aliases, { name = paths.join(path, key), module = module })
      end
    end
    for _, key in ipairs(module:prunable_names()) do
      local candidate = by_slot[slots.find(module, key, "prunable_names")]
      if candidate and not candidate.default then
        -- If an embedding is tied to a head, use the head, which has inputs and outputs.
        candidate.default, candidate.target.module, candidate.target.key = true, module, key
      end
    end
  end
  return candidates
end

---@param key shears.ClassifiedKey
---@param weight shears.StoredWeight
---@return shears.Candidate
local function create_table_candidate(key, weight)
  local target = Target(key.name, key.value)
  if not weight.unsupported then
    target.mask_entry, target.gain, target.scale = weight.mask, weight.gain, weight.scale
  end
  return { target = target, aliases = {} }
end

---@param root table
---@param error_prefix string
---@return shears.Candidate[]
local function list_table_candidates(root, error_prefix)
  local leaves, candidates, by_identity = tensors.flatten(root, error_prefix), {}, {}
  table.sort(leaves, function(a, b)
    return a.name < b.name
  end)
  local function add_candidate(identity, candidate, name)
    if not by_identity[identity] then
      candidates[#candidates + 1], by_identity[identity] = candidate, candidate
    end
    table.insert(by_identity[identity].aliases, { name = name })
    return by_identity[identity]
  end
  for _, key in ipairs(key_classification.classify(leaves)) do
    local weight = key.weight
    if weight and weight.unsupported and key.is_weight then
      -- One candidate stands for the weight, whose known zeros are those of its mask.
      local target = Target(weight.mask and weight.name .. "_mask" or weight.name, weight.mask or key.value)
      local candidate = { target = target, aliases = {}, default = true, unsupported = weight.unsupported }
      candidate.is_measurable = weight.mask ~= nil
      add_candidate("weight " .. weight.name, candidate, weight.name)
    end
    if weight and (weight.scale or key.value:is_floating_point()) then
      local candidate =
        add_candidate(tensors.get_view_key(key.value), create_table_candidate(key, weight), key.name)
      candidate.default = candidate.default or not key.reason
      if weight.name ~= key.name and not weight.unsupported then
        table.insert(candidate.aliases, { name = weight.name })
      end
    end
  end
  return candidates
end

---Returns the float parameters of a module in order, or the float tensors of a table in name order.
---@param model any
---@param error_prefix string
---@return shears.Candidates
function target_selection.list_candidates(model, error_prefix)
  local is_table = arguments.is_plain_table(model)
  if not (is_table or arguments.is_module(model)) then
    errors.raise_expected(error_prefix .. ": model", "a module or a table of tensors", model)
  end
  ---@type any
  local all = is_table and list_table_candidates(model, error_prefix) or list_module_candidates(model)
  all.by_name = {}
  for index, candidate in ipairs(all) do
    candidate.index = index
    for _, alias in ipairs(candidate.aliases) do
      all.by_name[alias.name] = candidate
    end
  end
  return all
end

---@param selectors any
---@param error_prefix string
---@return shears.Selector[]
local function check_selectors(selectors, error_prefix)
  local array = type(selectors) == "table" and selectors or { selectors }
  for key, selector in pairs(array) do
    if math.type(key) ~= "integer" or (type(selector) ~= "string" and type(selector) ~= "function") then
      errors.raise_expected(error_prefix, "a glob, a function or an array of them", selector)
    end
  end
  return array
end

---Converts a glob to a Lua pattern. `*` matches any characters, including dots, and `?` matches one.
---@param glob string
---@return string
function target_selection.glob_to_pattern(glob)
  local wildcards = { ["*"] = ".*", ["?"] = "." }
  local pattern = glob:gsub("%*+", "*"):gsub("%p", function(character)
    return wildcards[character] or ("%" .. character)
  end)
  return "^" .. pattern .. "$"
end

---Adds the candidates that match `selector` to `matches`, and returns whether there were any.
---@param candidates shears.Candidates
---@param selector shears.Selector
---@param matches table<shears.Candidate, boolean>
---@param defaults_only boolean?
---@return boolean
local function add_matches(candidates, selector, matches, defaults_only)
  ---@type any, boolean
  local predicate, has_match = selector, false
  if type(selector) == "string" then
    local pattern = target_selection.glob_to_pattern(selector)
    predicate = function(name, _module)
      return name:find(pattern)
    end
    if candidates.by_name and not selector:find "[*?]" then
      candidates = { candidates.by_name[selector] }
    end
  end
  for _, candidate in ipairs(candidates) do
    for _, alias in ipairs(candidate.aliases) do
      if (candidate.default or not defaults_only) and predicate(alias.name, alias.module) then
        matches[candidate], has_match = true, true
      end
    end
  end
  return has_match
end

---@param candidates shears.Candidates
---@param selector shears.Selector
---@return string
local function format_no_match(candidates, selector)
  local names = {}
  for i = 1, math.min(#candidates, 7) do
    names[i] = i == 7 and "..." or candidates[i].target.name
  end
  local description = type(selector) == "string" and ("%q"):format(selector) or "the function"
  return ("%s matches none of the tensors (%s)"):format(description, table.concat(names, ", "))
end

---Returns the candidates that `include` selects, or the default targets if it is nil. A selector applies to
---other tensors only if it matches no default target, so "features.*" skips biases and "*.bias" selects them.
---@param candidates shears.Candidates
---@param include shears.Selectors?
---@param error_prefix string
---@return shears.Candidate[]
function target_selection.apply_include(candidates, include, error_prefix)
  local matches, selected = {}, {}
  for _, selector in ipairs(check_selectors(include, error_prefix .. ": include")) do
    local has_default_match = add_matches(candidates, selector, matches, true)
    if not (has_default_match or add_matches(candidates, selector, matches)) then
      errors.fail("%s: include: %s", error_prefix, format_no_match(candidates, selector))
    end
  end
  if include == nil then
    add_matches(candidates, "*", matches, true)
  end
  for candidate in pairs(matches) do
    selected[#selected + 1] = candidate
  end
  table.sort(selected, function(a, b)
    return a.index < b.index
  end)
  return selected
end

---Returns `candidates` without those that `exclude` selects.
---@param candidates shears.Candidates
---@param exclude shears.Selectors?
---@param error_prefix string
---@param all shears.Candidates a glob that matches none of these causes a warning
---@return shears.Candidate[]
function target_selection.apply_exclude(candidates, exclude, error_prefix, all)
  local matches, remaining = {}, {}
  for _, selector in ipairs(check_selectors(exclude, error_prefix .. ": exclude")) do
    if not add_matches(all, selector, matches) and type(selector) == "string" then
      errors.warn("%s: exclude: %s", error_prefix, format_no_match(all, selector))
    end
  end
  for _, candidate in ipairs(candidates) do
    if not matches[candidate] then
      remaining[#remaining + 1] = candidate
    end
  end
  return remaining
end

---Returns the selected candidates, including unsupported ones.
---@param model any
---@param options {include: shears.Selectors?, exclude: shears.Selectors?}
---@param error_prefix string
---@return shears.Candidate[]
function target_selection.select_candidates(model, options, error_prefix)
  local all = target_selection.list_candidates(model, error_prefix)
  local included = target_selection.apply_include(all, options.include, error_prefix)
  return target_selection.apply_exclude(included, options.exclude, error_prefix, all)
end

---Returns the selected targets that can be pruned.
---@param model any
---@param options {include: shears.Selectors?, exclude: shears.Selectors?}
---@param error_prefix string
---@return shears.Target[]
function target_selection.select_targets(model, options, error_prefix)
  local targets = {}
  for _, candidate in ipairs(target_selection.select_candidates(model, options, error_prefix)) do
    targets[#targets + 1] = not candidate.unsupported and candidate.target or nil
  end
  return targets
end

---Returns the selected targets whose zeros are known, and so count towards the sparsity.
---@param model any
---@param options {include: shears.Selectors?, exclude: shears.Selectors?}
---@param error_prefix string
---@return shears.Target[] targets
---@return table<shears.Target, boolean> is_unsupported
function target_selection.select_measurable_targets(model, options, error_prefix)
  local targets, is_unsupported = {}, {}
  for _, candidate in ipairs(target_selection.select_candidates(model, options, error_prefix)) do
    if candidate.is_measurable or not candidate.unsupported then
      targets[#targets + 1], is_unsupported[candidate.target] = candidate.target, candidate.is_measurable
    end
  end
  return targets, is_unsupported
end

return target_selection
