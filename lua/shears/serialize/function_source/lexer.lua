-- Tokenizes Lua source. It must be correct for text that compiles, and terminate on any other.
local maps = require "shears.base.maps"
local lexer = {}

---@class shears.Token
---@field kind string "name", "literal", or the keyword or symbol itself
---@field text string
---@field line integer where it ends
---@field first integer its first byte
---@field last integer

local KEYWORDS = {}
for word in
  ([[and break do else elseif end for function goto if in local not or repeat return then until
  while]]):gmatch "%a+"
do
  KEYWORDS[word] = word
end
KEYWORDS["nil"], KEYWORDS["true"], KEYWORDS["false"] = "literal", "literal", "literal"

local LONG_SYMBOLS = maps.word_set "... .. == ~= <= >= << >> // ::"

--- Converts each line break to "\n". Lua also treats "\r", "\r\n" and "\n\r" as one, in long strings as well.
---@param text string
---@return string
function lexer.normalize(text)
  return (
    text:gsub("[\r\n]+", function(run)
      local count, position = 0, 1
      while position <= #run do
        local pair = run:sub(position, position + 1)
        count, position = count + 1, position + ((pair == "\r\n" or pair == "\n\r") and 2 or 1)
      end
      return ("\n"):rep(count)
    end)
  )
end

---@param text string
---@param position integer
---@return integer? last nil unless a long bracket opens here
local function find_long_bracket_end(text, position)
  local level = text:match("^%[(=*)%[", position)
  return level and (select(2, text:find("]" .. level .. "]", position, true)) or #text)
end

---@param text string
---@param position integer of the opening quote
---@return integer
local function find_string_end(text, position)
  local delimiters = "[\\" .. text:sub(position, position) .. "]"
  local index = text:find(delimiters, position + 1)
  while index and text:sub(index, index) == "\\" do
    index = text:find(delimiters, index + 2)
  end
  return index or #text
end

---@param text string
---@param position integer
---@return integer
local function find_number_end(text, position)
  local exponent = text:find("^0[xX]", position) and "^[pP][+-]" or "^[eE][+-]"
  local after = text:match("^[%w.]*()", position)
  return (text:find(exponent, after - 1) and text:match("^.%d*()", after) or after) - 1
end

---@param text string
---@param position integer
---@return string? kind nil for a comment
---@return integer last
local function read_token(text, position)
  local word = text:match("^[A-Za-z_][A-Za-z0-9_]*", position)
  if word then
    return KEYWORDS[word] or "name", position + #word - 1
  elseif text:find("^%-%-", position) then
    return nil, find_long_bracket_end(text, position + 2) or text:find("\n", position, true) or #text
  elseif text:find("^%.?%d", position) then
    return "literal", find_number_end(text, position)
  elseif text:find("^[\"']", position) then
    return "literal", find_string_end(text, position)
  end
  local last = find_long_bracket_end(text, position)
  if last then
    return "literal", last
  end
  last = position + 2
  while last > position and not LONG_SYMBOLS[text:sub(position, last)] do
    last = last - 1
  end
  return text:sub(position, last), last
end

---@param text string normalized
---@param first_line integer
---@return shears.Token[]
function lexer.tokenize(text, first_line)
  local tokens, line = {}, first_line
  local position, next_break = text:find "%S", text:find("\n", 1, true)
  while position do
    local kind, last = read_token(text, position)
    while next_break and next_break <= last do
      line, next_break = line + 1, text:find("\n", next_break + 1, true)
    end
    if kind then
      tokens[#tokens + 1] =
        { kind = kind, text = text:sub(position, last), line = line, first = position, last = last }
    end
    position = text:find("%S", last + 1)
  end
  return tokens
end

---@param value any
---@return boolean
function lexer.is_name(value)
  return type(value) == "string" and value:find "^[A-Za-z_][A-Za-z0-9_]*$" ~= nil and not KEYWORDS[value]
end

return lexer
