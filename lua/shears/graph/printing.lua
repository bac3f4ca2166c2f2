-- Formats a graph as text, one node per line.
local core = require "shears.core"
local run = require "shears.graph.run"
local symbols = require "shears.graph.symbols"

local MAX_PRINTED_ELEMENTS = 8

local format_pattern

---@param list table an array, with an optional length in `n` and optional named entries
---@return string
local function format_list(list)
  local texts = {}
  for position = 1, list.n or #list do
    texts[position] = format_pattern(list[position])
  end
  local count = #texts
  for _, key in ipairs(symbols.list_keys(list)) do
    if key ~= "n" and not (math.type(key) == "integer" and key >= 1 and key <= count) then
      texts[#texts + 1] = ("%s = %s"):format(key, format_pattern(list[key]))
    end
  end
  return table.concat(texts, ", ")
end

---@param pattern any
---@return string
function format_pattern(pattern)
  local children = symbols.get_children(pattern)
  if children then
    return "{" .. format_list(children) .. "}"
  elseif core.is_tensor(pattern) and pattern:numel() <= MAX_PRINTED_ELEMENTS then
    return ("tensor(%s)"):format(format_pattern(core.to_list(pattern)))
  elseif core.is_tensor(pattern) then
    return ("tensor(%s%s)"):format(pattern.dtype, pattern.shape)
  elseif math.type(pattern) == "float" then
    return ("%g"):format(pattern)
  elseif type(pattern) == "string" then
    return ("%q"):format(pattern)
  elseif getmetatable(pattern) == "shears.Module" then
    return pattern.class_name
  end
  return tostring(pattern)
end

---Prints tensors positionally, and optional settings by name.
---@param node shears.graph.Node
---@return string
local function format_operator(node)
  local texts = {}
  for _, parameter in ipairs(run.get_operator(node.name).parameters) do
    local argument = node.arguments[parameter.name]
    if argument ~= nil then
      local is_positional = not parameter.optional
        or (symbols.is_value(argument) and parameter.kind ~= "operand")
      texts[#texts + 1] = (is_positional and "" or parameter.name .. " = ") .. format_pattern(argument)
    end
  end
  return ("%s(%s)"):format(node.name, table.concat(texts, ", "))
end

---@param node shears.graph.Node
---@return string
local function format_operation(node)
  if node.kind == "operator" then
    return format_operator(node)
  elseif node.kind == "slot" then
    return ("%s.%s"):format(node.module, node.key)
  end
  local callee = node.module or type(node.callee) == "function" and "function" or node.callee
  return ("%s(%s)"):format(callee or "read", format_list(node.arguments))
end

---@param pattern any
---@return string
local function format_types(pattern)
  local texts = {}
  for _, value in ipairs(symbols.collect_values(pattern)) do
    texts[#texts + 1] = value.shape and ("%s[%s]"):format(value.dtype, table.concat(value.shape, ", "))
  end
  return table.concat(texts, ", ")
end

---@param statement string
---@param ... string
---@return string
local function append_notes(statement, ...)
  local notes = {}
  for _, note in ipairs { ... } do
    if note ~= "" then
      notes[#notes + 1] = note
    end
  end
  return notes[1] and ("%-48s -- %s"):format(statement, table.concat(notes, "; ")) or statement
end

---@param graph shears.Graph
---@return string
return function(graph)
  local header = ("graph(%s)"):format(format_list(graph.arguments))
  local lines = { append_notes(header, format_types(graph.arguments)) }
  for _, node in ipairs(graph.nodes) do
    local targets = format_list(node.results)
    lines[#lines + 1] = append_notes(
      "  " .. (targets == "" and "" or targets .. " = ") .. format_operation(node),
      format_types(node.results),
      node.no_grad and "no_grad" or "",
      (node.where or ""):match "^(.*:%d+): $" or ""
    )
  end
  lines[#lines + 1] = "  return " .. format_list(graph.results)
  return table.concat(lines, "\n")
end
