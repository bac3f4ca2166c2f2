-- Lists the data that a checkpoint holds only because its functions refer to it.
local errors = require "shears.base.errors"

---Internal.
---@class shears.Capture
---@field name string of the variable
---@field scope string "global", or the function's location, as in "model.lua:12"
---@field type string
---@field bytes integer of its tensors, strings and numbers; a part that several share counts once

local NUMBER_SIZE = 8
local CODE_KINDS = { ["function"] = true, globals = true, name = true }

--- The bytes that are reachable from `root` without passing through code or through `visited`, which is updated.
---@param graph shears.ObjectGraph
---@param root any
---@param visited table<any, boolean>
---@return integer
local function measure_value(graph, root, visited)
  local bytes, stack = 0, { root }
  while #stack > 0 do
    local value = table.remove(stack)
    if type(value) ~= "table" then
      bytes = bytes + (type(value) == "string" and #value or type(value) == "number" and NUMBER_SIZE or 1)
    elseif not visited[value] and not CODE_KINDS[value.kind] then
      visited[value] = true
      local array = value.kind == "tensor" and graph.arrays[value.array]
      if array and not visited[array] then
        bytes, visited[array] = bytes + array:numel() * array:element_size(), true
      end
      for field, part in pairs(value) do
        if field ~= "kind" and (not array or field == "grad") then
          stack[#stack + 1] = part
        end
      end
    end
  end
  return bytes
end

---@param graph shears.ObjectGraph
---@param value any
---@return string
local function describe_value(graph, value)
  if type(value) ~= "table" then
    return type(value)
  end
  return value.kind == "tensor"
      and not value.shape
      and errors.describe(graph.arrays[value.array]):match " (.*)"
    or value.kind
end

---@param graph shears.ObjectGraph one that has been rebuilt, and so is valid
---@return shears.Capture[]
return function(graph)
  local captures, visited, has_measured_root = {}, {}, false
  local function add(names, values, scope)
    if not has_measured_root then
      has_measured_root = measure_value(graph, graph.root, visited) ~= nil
    end
    for index, name in ipairs(names or {}) do
      local value = values[index]
      if value ~= nil and not (type(value) == "table" and (CODE_KINDS[value.kind] or visited[value])) then
        local bytes = measure_value(graph, value, visited)
        captures[#captures + 1] =
          { name = name, scope = scope, type = describe_value(graph, value), bytes = bytes }
      end
    end
  end
  for _, node in ipairs(graph.nodes) do
    local code = node.kind == "function" and node.code
    if code then
      local scope, values = ("%s:%d"):format(code.chunk:sub(2), code.line), {}
      for index, cell in ipairs(node.cells or {}) do
        if not visited[cell] then
          values[index], visited[cell] = cell.value, true
        end
      end
      add(code.upvalues, values, scope)
      add(not visited[code] and code.constants or nil, code.constant_values, scope)
      visited[code] = true
    elseif node.kind == "globals" then
      add(node.keys, node.values, "global")
    end
  end
  return captures
end
