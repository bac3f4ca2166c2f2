-- Einstein summation, as a chain of batched matrix products from left to right.
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local composite_helpers = require "shears.tensor.composite_helpers"
local fail = require("shears.base.errors").fail
local multiply = require "shears.tensor.matrix_product"

local M = {}

-- The dimensions of an ellipsis are labelled with a suffix of this string.
local ELLIPSIS_LABELS = "12345678"

---@class shears.EinsumTerm
---@field tensor shears.Tensor
---@field labels string one character per dimension

---@param labels string
---@param label_set string
---@param is_member boolean
---@return string # the labels that are, or are not, in `label_set`
local function filter(labels, label_set, is_member)
  return (
    labels:gsub(".", function(label)
      return (label_set:find(label, 1, true) ~= nil) == is_member and label or ""
    end)
  )
end

---@param text string
---@param ellipsis_rank integer the number of dimensions of an ellipsis
---@return string
local function expand_ellipsis(text, ellipsis_rank)
  if not text:gsub("%.%.%.", "", 1):match "^%a*$" then
    fail("einsum: expected letters and at most one '...' in each term, got '%s'", text)
  end
  return (text:gsub("%.%.%.", ELLIPSIS_LABELS:sub(#ELLIPSIS_LABELS - math.max(ellipsis_rank, 0) + 1)))
end

---Labels an operand, and takes the diagonal for each label that it repeats.
---@param tensor shears.Tensor
---@param text string
---@return shears.EinsumTerm
local function create_term(tensor, text)
  local labels = expand_ellipsis(text, tensor:dim() - (#text - 3))
  if #labels ~= tensor:dim() then
    fail("einsum: the term '%s' does not fit an operand of shape %s", text, tensor.shape)
  end
  while true do
    local first, second, label = labels:find "(.).-%1"
    if not first then
      return { tensor = tensor, labels = labels }
    elseif tensor.shape[first] ~= tensor.shape[second] then
      fail("einsum: '%s' has the sizes %d and %d", label, tensor.shape[first], tensor.shape[second])
    end
    tensor = tensor:diagonal(0, first, second)
    labels = labels:sub(1, first - 1) .. labels:sub(first + 1, second - 1) .. labels:sub(second + 1) .. label
  end
end

---Permutes the term's dimensions to the order of `labels`, and sums over the others.
---@param term shears.EinsumTerm
---@param labels string
---@return shears.Tensor
local function permute_and_sum(term, labels)
  local order = {}
  for label in (labels .. filter(term.labels, labels, false)):gmatch "." do
    table.insert(order, (term.labels:find(label, 1, true)))
  end
  local tensor = term.tensor:permute(order)
  return #order > #labels and tensor:sum(arrays.range(#labels + 1, #order)) or tensor
end

---Broadcasts a term to `sizes`, and merges each group of labels into one dimension.
---@param term shears.EinsumTerm
---@param groups string[]
---@param sizes table<string, integer>
---@return shears.Tensor
local function merge_groups(term, groups, sizes)
  local full_shape, merged_shape = {}, {}
  for i, group in ipairs(groups) do
    merged_shape[i] = 1
    for label in group:gmatch "." do
      table.insert(full_shape, sizes[label])
      merged_shape[i] = merged_shape[i] * sizes[label]
    end
  end
  return permute_and_sum(term, table.concat(groups)):expand(full_shape):reshape(merged_shape)
end

---@param left shears.EinsumTerm
---@param right shears.EinsumTerm
---@param live_labels string the labels that the result or a later term has
---@return shears.EinsumTerm
local function contract(left, right, live_labels)
  local sizes = {}
  for _, term in ipairs { left, right } do
    for dim, size in ipairs(term.tensor.shape) do
      local label = term.labels:sub(dim, dim)
      local known_size = sizes[label] or 1
      if known_size ~= 1 and size ~= 1 and size ~= known_size then
        fail("einsum: '%s' has the sizes %d and %d", label:match "%a" or "...", known_size, size)
      end
      sizes[label] = size == 1 and known_size or size
    end
  end
  local shared_labels = filter(left.labels, right.labels, true)
  local batch, inner = filter(shared_labels, live_labels, true), filter(shared_labels, live_labels, false)
  local rows = filter(filter(left.labels, shared_labels, false), live_labels, true)
  local columns = filter(filter(right.labels, shared_labels, false), live_labels, true)
  local left_matrix = merge_groups(left, { batch, rows, inner }, sizes)
  local product = multiply(left_matrix, merge_groups(right, { batch, inner, columns }, sizes))
  local labels, shape = batch .. rows .. columns, {}
  for label in labels:gmatch "." do
    table.insert(shape, sizes[label])
  end
  return { tensor = product:reshape(shape), labels = labels }
end

---Returns the result's labels: those of `text`, or else an ellipsis and the sorted letters that occur once.
---@param inputs string
---@param text? string
---@param all_labels string the labels of all the terms
---@return string
local function get_result_labels(inputs, text, all_labels)
  if not text then
    local unique_labels = {}
    for label in inputs:gmatch "%a" do
      if select(2, inputs:gsub(label, "")) == 1 then
        unique_labels[#unique_labels + 1] = label
      end
    end
    table.sort(unique_labels)
    text = "..." .. table.concat(unique_labels)
  end
  local labels = expand_ellipsis(text, #filter(ELLIPSIS_LABELS, all_labels, true))
  if labels:find "(.).-%1" or filter(labels, all_labels, false) ~= "" then
    fail("einsum: expected distinct labels of the operands after '->', got '%s'", text)
  end
  return labels
end

---Sums products of the operands' elements according to an equation such as "ij,jk->ik".
---@param equation string
---@param ... shears.Tensor|shears.Tensor[]
---@return shears.Tensor
function M.einsum(equation, ...)
  local operands = arguments.is_plain_table((...)) and select("#", ...) == 1 and ... or { ... }
  arguments.check("einsum: equation", equation, "string")
  operands = composite_helpers.check_tensors("einsum: operands", operands)
  local compact_equation = equation:gsub("%s", "")
  local inputs, output = compact_equation:match "^(.-)%->(.*)$"
  inputs = inputs or compact_equation
  local count = select(2, inputs:gsub(",", "")) + 1
  if count ~= #operands then
    fail("einsum: expected %d operands for '%s', got %d", count, equation, #operands)
  end

  local terms, labels = {}, {}
  for text in (inputs .. ","):gmatch "(.-)," do
    table.insert(terms, create_term(operands[#terms + 1], text))
    table.insert(labels, terms[#terms].labels)
  end
  output = get_result_labels(inputs, output, table.concat(labels))
  local result = terms[1]
  for i = 2, #terms do
    result = contract(result, terms[i], output .. table.concat(labels, "", i + 1))
  end
  return permute_and_sum(result, output)
end

return M
