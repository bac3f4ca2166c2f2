-- Which tensors of a model may be pruned, and which must not change at all.
local arrays = require "shears.base.arrays"
local fixed_weights = require "shears.distill.fixed_weights"
local maps = require "shears.base.maps"
local target_selection = require "shears.mask.target_selection"

---@class shears.distill.Selection
---@field include string[] the names of the tensors that may be pruned
---@field exclude string[] those that are neither pruned nor trained: the excluded and the fixed ones
---@field fixed string[] those that were recognized as fixed

---@param selectors shears.Selectors?
---@return shears.Selector[]
local function to_array(selectors)
  return type(selectors) == "table" and selectors or { selectors }
end

---The default targets, and the other matrices, which would be trained. A learned vector, such as a gain near 1,
---can be as regular as a fixed one.
---@param candidates shears.Candidates
---@return shears.Target[]
local function list_matrices(candidates)
  local targets = {}
  for _, candidate in ipairs(candidates) do
    local target = candidate.target
    local is_matrix = target.module
      and arrays.product(target:shape()) > math.max(1, table.unpack(target:shape()))
    if not candidate.unsupported and (candidate.default or is_matrix) then
      targets[#targets + 1] = target
    end
  end
  return targets
end

---Resolves `include` and `exclude` to names. A fixed weight is pruned only if `include` has its exact name.
---@param model shears.Module|table
---@param options {include: shears.Selectors?, exclude: shears.Selectors?, groups: table[]?}
---@param error_prefix string
---@return shears.distill.Selection
return function(model, options, error_prefix)
  local all = target_selection.list_candidates(model, error_prefix)
  local included = target_selection.apply_include(all, options.include, error_prefix)
  local is_allowed = arrays.to_set(target_selection.apply_exclude(all, options.exclude, error_prefix, all))
  local fixed = fixed_weights.find(list_matrices(all))
  for _, group in ipairs { options, table.unpack(options.groups or {}) } do
    for _, selector in ipairs(to_array(group.include)) do
      fixed[selector] = nil
    end
  end

  local selection = { include = {}, exclude = {}, fixed = maps.sorted_keys(fixed) }
  local is_included = arrays.to_set(included)
  for _, candidate in ipairs(all) do
    local name = candidate.target.name
    if fixed[name] or not is_allowed[candidate] then
      table.insert(selection.exclude, name)
    elseif is_included[candidate] then
      table.insert(selection.include, name)
    end
  end
  return selection
end
