-- Splits TorchScript source, which is a subset of Python, into tokens.
local fail = require("shears.base.errors").fail

---@class shears.torch.Token
---@field kind string "name", "constant", "newline", "indent", "dedent", "end", or the punctuation itself
---@field value any
---@field line integer

local ESCAPES = { a = "\a", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t", v = "\v" }
local NESTING = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }

---@param text string
---@param start integer of the opening quote
---@return string? value nil if it is unterminated
---@return integer next_index
local function read_string(text, start)
  local parts, index, pattern = {}, start + 1, "^([^\\" .. text:sub(start, start) .. "]*)(.)()"
  while true do
    local plain, delimiter, after = text:match(pattern, index)
    parts[#parts + 1] = plain
    if delimiter ~= "\\" then
      return plain and table.concat(parts), after
    end
    local octal, escaped = text:match("^[0-3][0-7][0-7]", after), text:sub(after, after)
    parts[#parts + 1] = octal and string.char(tonumber(octal, 8)) or ESCAPES[escaped] or escaped
    index = after + (octal and 3 or 1)
  end
end

---@param text string one line
---@param index integer
---@return string kind
---@return any value nil for a malformed constant
---@return integer next_index
local function read_token(text, index)
  local word = text:match("^[%a_\128-\255][%w_\128-\255]*", index)
  if word then
    return "name", word, index + #word
  end
  word = text:match("^%-?%d+%.?%d*", index)
  if word then
    word = word .. (text:match("^[eE][%-+]?%d+", index + #word) or "")
    return "constant", tonumber(word), index + #word
  elseif text:find("^[\"']", index) then
    return "constant", read_string(text, index)
  end
  word = text:match("^%->", index) or text:sub(index, index)
  return word, word, index + #word
end

---@param source string
---@param name string for messages
---@return shears.torch.Token[]
return function(source, name)
  local tokens, indents, nesting, line = {}, { 1 }, 0, 0
  local function add_token(kind, value)
    tokens[#tokens + 1] = { kind = kind, value = value, line = line }
  end
  for text in source:gmatch "([^\n]*)\n?" do
    line = line + 1
    local index = text:find "%S"
    if index and nesting == 0 and not text:find("^#", index) then
      while index < indents[#indents] do
        add_token "dedent"
        indents[#indents] = nil
      end
      if index > indents[#indents] then
        add_token "indent"
        indents[#indents + 1] = index
      end
    end
    while index and not text:find("^#", index) do
      local kind, value, after = read_token(text, index)
      if value == nil then
        fail("%s, line %d: expected the end of a string, got the end of the line", name, line)
      end
      add_token(kind, value)
      nesting, index = nesting + (NESTING[kind] or 0), text:find("%S", after)
    end
    if nesting == 0 and tokens[1] and tokens[#tokens].kind ~= "newline" then
      add_token "newline"
    end
  end
  for _ = 2, #indents do
    add_token "dedent"
  end
  add_token "end"
  return tokens
end
