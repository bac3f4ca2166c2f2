-- Finds the functions in a chunk's text, and the `<const>` locals that each can see. The compiler folds those
-- into the code, so they are neither upvalues nor globals.
local lexer = require "shears.serialize.function_source.lexer"
local maps = require "shears.base.maps"
local try = require "shears.base.try"

local load = load

--- The innermost of a chain of constants.
---@class shears.Constant
---@field name string
---@field value any
---@field outer shears.Constant?

---@class shears.FunctionRange
---@field text string as an anonymous function; a method has `self` for its first parameter
---@field first_line integer
---@field constants shears.Constant?
---@field block_constants shears.Constant? those of the last `repeat` block, whose condition may contain it

local OPENS, CLOSES = maps.word_set "function do if repeat", maps.word_set "end until"
local BRACKETS = { ["("] = 1, ["["] = 1, ["{"] = 1, [")"] = -1, ["]"] = -1, ["}"] = -1 }
local PREFIXES = maps.word_set "- not ~ ("
local INFIXES = maps.word_set "+ - * / // % ^ & | ~ << >> and or"
local NO_TOKEN = {}

--- The position after the `count`-th comma outside all brackets and blocks.
---@param tokens shears.Token[]
---@param position integer
---@param count integer
---@return integer
local function skip_expressions(tokens, position, count)
  local depth = 0
  while count > 0 and tokens[position] do
    local kind = tokens[position].kind
    depth = depth + (BRACKETS[kind] or OPENS[kind] and 1 or CLOSES[kind] and -1 or 0)
    count, position = count - (kind == "," and depth == 0 and 1 or 0), position + 1
  end
  return position
end

--- The operators, literals and names that start here. With no call among them, they are safe to evaluate.
---@param tokens shears.Token[]
---@param position integer
---@return string
local function read_arithmetic(tokens, position)
  local texts, expects_operand = {}, true
  while tokens[position] do
    local kind = tokens[position].kind
    if expects_operand and (kind == "name" or kind == "literal") then
      expects_operand = false
    elseif not expects_operand and INFIXES[kind] then
      expects_operand = true
    elseif not (expects_operand and PREFIXES[kind] or not expects_operand and kind == ")") then
      break
    end
    texts[#texts + 1], position = tokens[position].text, position + 1
  end
  return table.concat(texts, " ")
end

---@param expression string
---@param constants shears.Constant?
---@return any
local function evaluate(expression, constants)
  local visible = setmetatable({}, {
    __index = function(_, name)
      local constant = constants
      while constant and constant.name ~= name do
        constant = constant.outer
      end
      return constant and constant.value
    end,
  })
  local compiled = load("return " .. expression, "=constant", "t", visible)
  local ok, value = try(compiled or error)
  if ok then
    return value
  end
end

--- Adds what the `local` statement at `position` declares. Only the last of its names can be folded. The value
--- of one that is not folded may be wrong, but is never used: that name is an upvalue.
---@param tokens shears.Token[]
---@param position integer
---@param constants shears.Constant?
---@return shears.Constant?
local function add_declaration(tokens, position, constants)
  local count = 0
  local name, attribute
  repeat
    name, attribute = tokens[position + 1] or NO_TOKEN, nil
    count, position = count + 1, position + 2
    if (tokens[position] or NO_TOKEN).kind == "<" then
      attribute, position = (tokens[position + 1] or NO_TOKEN).text, position + 3
    end
  until (tokens[position] or NO_TOKEN).kind ~= ","
  if attribute ~= "const" then
    return constants
  end
  local expression = read_arithmetic(tokens, skip_expressions(tokens, position + 1, count - 1))
  return { name = name.text, value = evaluate(expression, constants), outer = constants }
end

---@param text string
---@param tokens shears.Token[]
---@param first integer the position of `function`
---@param last integer the position of its `end`
---@return string
local function extract_anonymous(text, tokens, first, last)
  local open = first
  while open < last - 1 and tokens[open].kind ~= "(" do
    open = open + 1
  end
  local receiver = ""
  if open - 2 > first and tokens[open - 2].kind == ":" then
    receiver = tokens[open + 1].kind == ")" and "self" or "self, "
  end
  local breaks = ("\n"):rep(tokens[open].line - tokens[first].line)
  return "function(" .. receiver .. breaks .. text:sub(tokens[open].last + 1, tokens[last].last)
end

--- The functions of a chunk, by the line on which they end.
---@param chunk shears.Chunk
---@return table<integer, shears.FunctionRange[]>
return function(chunk)
  local text = lexer.normalize(chunk.text)
  local tokens = lexer.tokenize(text, chunk.first_line)
  local ranges, blocks, constants, block_constants = {}, {}, nil, nil
  for position, token in ipairs(tokens) do
    local kind = token.kind
    if kind == "local" then
      constants = add_declaration(tokens, position, constants)
    elseif OPENS[kind] then
      blocks[#blocks + 1] = { position = position, constants = constants, block_constants = block_constants }
    elseif (kind == "else" or kind == "elseif") and #blocks > 0 then
      constants = blocks[#blocks].constants
    elseif CLOSES[kind] and #blocks > 0 then
      local block = table.remove(blocks)
      block_constants = kind == "until" and constants or block_constants
      constants = block.constants
      if tokens[block.position].kind == "function" then
        ranges[token.line] = ranges[token.line] or {}
        table.insert(ranges[token.line], {
          text = extract_anonymous(text, tokens, block.position, position),
          first_line = tokens[block.position].line,
          constants = constants,
          block_constants = block.block_constants,
        })
      end
    end
  end
  return ranges
end
