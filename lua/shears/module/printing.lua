-- Formats a module as PyTorch does, with an additional line for each pruned or parametrized tensor.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local members = require "shears.module.members"
local paths = require "shears.module.paths"

---@param slot shears.Slot
---@return string? text nil for a plain tensor
local function describe_slot(slot)
  local stages = {}
  for _, link in ipairs(slot:get_links()) do
    stages[#stages + 1] = link.is_hidden and link.layout.class.class_name or link.class_name
  end
  if slot:get_mask() then
    local mask = core.ops.unpack_mask(slot:get_mask(), slot:shape())
    stages[#stages + 1] = ("mask (%d of %d kept)"):format(mask:sum():item(), mask:numel())
  end
  stages[#stages + 1] = slot:get_quantizer() and slot:get_quantizer().class_name
  return stages[1] and table.concat(stages, " -> ")
end

---Appends the text of `module` to `pieces`. The caller has written the indentation of the first line.
---@param pieces string[]
---@param module shears.Module
---@param ancestors table<shears.Module, boolean>
---@param depth integer
local function append_module(pieces, module, ancestors, depth)
  if ancestors[module] then
    pieces[#pieces + 1] = module.class_name .. "(...)"
    return
  end
  paths.check_depth(module, depth)
  local new_line = "\n" .. ("  "):rep(depth)
  local extra = arguments.check(module.class_name .. ":extra_repr: the result", module:extra_repr(), "string")
  local lines = {}
  local keys, slots = members.list(module, "slots")
  for index, slot in ipairs(slots) do
    local text = describe_slot(slot)
    lines[#lines + 1] = text and ("%s: %s"):format(keys[index], text)
  end
  local names, children = members.list(module, "children")
  if not lines[1] and not children[1] then
    pieces[#pieces + 1] = ("%s(%s)"):format(module.class_name, (extra:gsub("\n", new_line:sub(1, -3))))
    return
  elseif extra ~= "" then
    table.insert(lines, 1, (extra:gsub("\n", new_line)))
  end
  pieces[#pieces + 1] = module.class_name .. "("
  for _, line in ipairs(lines) do
    pieces[#pieces + 1] = new_line .. line
  end
  ancestors[module] = true
  for index, child in ipairs(children) do
    pieces[#pieces + 1] = ("%s(%s): "):format(new_line, names[index])
    append_module(pieces, child, ancestors, depth + 1)
  end
  ancestors[module] = nil
  pieces[#pieces + 1] = new_line:sub(1, -3) .. ")"
end

---@param module shears.Module
---@return string
return function(module)
  local override = module.class.__tostring
  if override then
    return override(module)
  end
  local pieces = {}
  append_module(pieces, module, {}, 1)
  return table.concat(pieces)
end
