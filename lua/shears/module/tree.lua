-- Traverses a module and its descendants: children, links and quantizers.
local arrays = require "shears.base.arrays"
local members = require "shears.module.members"
local paths = require "shears.module.paths"
local state_keys = require "shears.module.state_keys"

local tree = {}

---@class shears.TreeVisitor
---@field module (fun(name: string, module: shears.Module))?
---@field slot (fun(prefix: string, module: shears.Module, key: string, slot: shears.Slot): boolean?)?
---@field repeats boolean? a shared module is visited once per reference
---@field shallow boolean? children are not visited

---Visits a module, then each of its slots with the slot's modules, and then its children. If `visitor.slot`
---returns true, the links of that slot are skipped.
---@param root shears.Module
---@param visitor shears.TreeVisitor
function tree.walk(root, visitor)
  local visited = {}
  local function visit(prefix, module, depth)
    if visited[module] then
      return
    end
    paths.check_depth(module, depth)
    visited[module] = true
    if visitor.module then
      visitor.module(prefix, module)
    end
    local keys, slots = members.list(module, "slots")
    for index, slot in ipairs(slots) do
      local key = keys[index]
      local skips_links = visitor.slot and visitor.slot(prefix, module, key, slot)
      for _, entry in ipairs(state_keys.list_modules(key, slot)) do
        if not skips_links or entry.value == slot:get_quantizer() then
          visit(paths.join(prefix, entry.name), entry.value, depth + 1)
        end
      end
    end
    if not (visitor.shallow and module == root) then
      local names, children = members.list(module, "children")
      for index, child in ipairs(children) do
        visit(paths.join(prefix, names[index]), child, depth + 1)
      end
    end
    visited[module] = not visitor.repeats
  end
  visit("", root, 1)
end

---@param root shears.Module
---@param shallow boolean?
---@return shears.Named[]
function tree.list_modules(root, shallow)
  local entries = {}
  tree.walk(root, {
    shallow = shallow,
    module = function(name, module)
      entries[#entries + 1] = { name = name, value = module }
    end,
  })
  return entries
end

---Lists the modules whose mode `root:train` sets. That includes links without a name, such as weight norm.
---@param root shears.Module
---@return shears.Module[] modules parents first; a link may be listed twice
function tree.list_modules_and_links(root)
  local modules = {}
  tree.walk(root, {
    module = function(_, module)
      modules[#modules + 1] = module
    end,
    slot = function(_, _, _, slot)
      arrays.extend(modules, slot:get_links())
    end,
  })
  return modules
end

---@class shears.NamedSlot
---@field name string
---@field module shears.Module
---@field key string
---@field slot shears.Slot

---Lists all slots. A tied slot is listed once.
---@param root shears.Module
---@param shallow boolean?
---@return shears.NamedSlot[]
function tree.list_slots(root, shallow)
  local entries, visited = {}, {}
  tree.walk(root, {
    shallow = shallow,
    slot = function(prefix, module, key, slot)
      if not visited[slot] then
        entries[#entries + 1] = { name = paths.join(prefix, key), module = module, key = key, slot = slot }
      end
      visited[slot] = true
    end,
  })
  return entries
end

---Lists the originals of the parameters, or of the buffers if `is_buffer`, without duplicates.
---@param root shears.Module
---@param is_buffer boolean
---@param shallow boolean?
---@return shears.Named[]
function tree.list_tensors(root, is_buffer, shallow)
  local entries, visited = {}, {}
  for _, entry in ipairs(tree.list_slots(root, shallow)) do
    local parts = entry.slot:get_parts()
    local prefix = entry.name:sub(1, -#entry.key - 1)
    local names = state_keys.get_original_keys(entry.key, entry.slot)
    for i, original in ipairs(parts.originals) do
      if parts.is_buffer == is_buffer and not visited[original] then
        entries[#entries + 1], visited[original] = { name = prefix .. names[i], value = original }, true
      end
    end
  end
  return entries
end

return tree
