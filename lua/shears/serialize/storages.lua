-- Decides which elements a graph needs. The tensors of one storage become views of one array, which spans
-- from the first element of any of them to the last.
local core = require "shears.core"

local storages = {}

---@class shears.StorageView
---@field node shears.ObjectNode
---@field tensor shears.Tensor
---@field shape integer[]
---@field strides integer[]
---@field first integer
---@field last integer

local MAX_NAME_LENGTH = 200

--- The dotted path of a node, as in a state dict.
---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param arrays table<string, shears.Tensor> whose names are taken
---@return string
local function create_array_name(flattener, node, arrays)
  local parts = {}
  for index, step in ipairs(flattener:list_steps(node)) do
    parts[index] = type(step) == "table" and (step.label:match "'(.*)'" or "_") or tostring(step)
  end
  local name = table.concat(parts, "."):sub(-MAX_NAME_LENGTH):gsub("%c", "?")
  name = utf8.len(name) and name or name:gsub("[\x80-\xFF]", "?")
  name = (name == "" or name == "__metadata__") and "value" or name
  while arrays[name] or name:find "^shears%.string%.%d+$" do
    name = ("%s#%d"):format(name, flattener.numbers[node])
  end
  return name
end

---@param flattener shears.Flattener
---@return shears.StorageView[][] groups
local function group_by_storage(flattener)
  local groups, group_by_key = {}, {}
  for _, node in ipairs(flattener.nodes) do
    if node.kind == "tensor" then
      local tensor = flattener.objects[node]
      local shape, storage, _, first, strides = core.get_shape(tensor), core.get_layout(tensor)
      local last = first
      for dim, size in ipairs(shape) do
        last = last + (size - 1) * strides[dim]
      end
      local key = core.count_elements(tensor) == 0 and node or storage
      if not group_by_key[key] then
        group_by_key[key] = {}
        groups[#groups + 1] = group_by_key[key]
      end
      table.insert(
        group_by_key[key],
        { node = node, tensor = tensor, shape = shape, strides = strides, first = first, last = last }
      )
    end
  end
  return groups
end

--- The array for a group of views, the view that it equals if there is one, and where it starts. A single view
--- with gaps, such as a column, is packed.
---@param views shears.StorageView[]
---@return shears.Tensor array
---@return shears.StorageView? full_view
---@return integer first
local function select_array(views)
  local first, last = math.maxinteger, 0
  for _, view in ipairs(views) do
    first, last = math.min(first, view.first), math.max(last, view.last)
  end
  local span = last - first + 1
  for _, view in ipairs(views) do
    local count = core.count_elements(view.tensor)
    if count == 0 or #views == 1 and count < span or count == span and core.is_dense(view.tensor) then
      return view.tensor, view, first
    end
  end
  return core.view_storage(views[1].tensor, { span }, { 1 }, first), nil, first
end

--- Gives each tensor node its `array`, and unless it is that array, its `shape`, `strides` and `offset`.
---@param flattener shears.Flattener
---@return table<string, shears.Tensor> arrays cloned if the graph is for a copy
function storages.gather(flattener)
  local arrays = {}
  for index, views in ipairs(group_by_storage(flattener)) do
    local array, full_view, first = select_array(views)
    local name = flattener.is_copy and tostring(index)
      or create_array_name(flattener, (full_view or views[1]).node, arrays)
    arrays[name] = flattener.is_copy and core.copy_elements(array) or array
    for _, view in ipairs(views) do
      view.node.array = name
      if view ~= full_view then
        view.node.shape, view.node.strides, view.node.offset = view.shape, view.strides, view.first - first
      end
    end
  end
  return arrays
end

return storages
