-- Writes TorchScript, for the formats that describe a forward as data. Names from a file appear only inside string
-- literals.
local source = {}

source.MODULE_NAME = "__torch__"
source.TYPE_NAME = "__torch__.Model"

---@param value string|number|boolean
---@return string
function source.format_literal(value)
  if type(value) == "string" then
    return '"'
      .. value:gsub('[%c"\\]', function(character)
        return ("\\%03o"):format(character:byte())
      end)
      .. '"'
  elseif type(value) == "boolean" then
    return value and "True" or "False"
  elseif math.type(value) == "integer" then
    return tostring(value)
  end
  return value ~= value and "nan" or (("%.17e"):format(value):gsub(",", "."))
end

---@param items string[]
---@return string
function source.format_list(items)
  return "[" .. table.concat(items, ", ") .. "]"
end

---@param path string dotted, from the root module
---@return string
function source.format_member(path)
  local text = "self"
  for name in (path .. "."):gmatch "([^.]*)%." do
    text = ("getattr(%s, %s)"):format(text, source.format_literal(name))
  end
  return text
end

---Returns the sources of a program whose root class has only a forward.
---@param parameters string[]
---@param lines string[] of its body
---@return table<string, string>
function source.create_sources(parameters, lines)
  local text = "class Model(Module):\n  def forward(self, %s):\n    %s\n"
  return { [source.MODULE_NAME] = text:format(table.concat(parameters, ", "), table.concat(lines, "\n    ")) }
end

return source
