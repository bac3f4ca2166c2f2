-- Rewrites the text of a checkpoint's function, so that serialize/code_guard.lua sees each store into a table:
--
--   a.b[c] = v           becomes   GUARD.wrap(a.b)[c] = v
--   global = v                     GUARD.wrap(_ENV).global = v
--   function a.b:c(x)              GUARD.wrap(a.b).c = function(self, x)
--
-- Lua has no other statement that stores into an existing table. No token changes its line.
local lexer = require "shears.serialize.function_source.lexer"
local maps = require "shears.base.maps"

local instrument = {}

--- The variable that holds the guard. The text may use no name that starts with it.
instrument.GUARD = "_SHEARS_GUARD"

local WRAP = (" %s.wrap("):format(instrument.GUARD)
local ENTER = (" local %s_scope <close> = %s.enter();"):format(instrument.GUARD, instrument.GUARD)

local UNARY = maps.word_set "not - # ~"
local BINARY = maps.word_set "+ - * / // % ^ & | ~ << >> .. == ~= < > <= >= and or"
local BLOCK_ENDS = maps.word_set "end else elseif until eof"
local OPENING, CLOSING = maps.word_set "( [ {", maps.word_set ") ] }"

--- A recursive-descent parser for text that is known to compile, so it checks nothing.
---@class shears.StoreParser
---@field tokens shears.Token[]
---@field position integer
---@field kind string of the token at `position`
---@field locals table<string, boolean> the names in scope
---@field before table<integer, string> text to insert, by the position of a token
---@field replacements table<integer, string>
---@field prologue string for each function's body
local Parser = {}
Parser.__index = Parser

---@param count integer?
function Parser:advance(count)
  self.position = self.position + (count or 1)
  self.kind = self.tokens[self.position] and self.tokens[self.position].kind or "eof"
end

---@param kind string
---@return boolean
function Parser:accept(kind)
  local is_match = self.kind == kind
  self:advance(is_match and 1 or 0)
  return is_match
end

--- Reads the names of a `local`, a `for` or a parameter list.
---@param names table<string, boolean>
---@return table<string, boolean> names
function Parser:read_names(names)
  repeat
    names[self.tokens[self.position].text] = true
    self:advance()
    self:advance(self.kind == "<" and 3 or 0)
  until not self:accept ","
  return names
end

--- Starts at the opening parenthesis of the parameters.
---@param names table<string, boolean> the implicit parameters
function Parser:parse_function(names)
  self:advance()
  if self.kind ~= ")" then
    self:read_names(names)
  end
  self.replacements[self.position] = ")" .. self.prologue
  self:advance()
  self:parse_block(names)
  self:advance()
end

--- Within brackets, only functions contain statements.
function Parser:parse_brackets()
  local depth = 0
  repeat
    if self:accept "function" then
      self:parse_function {}
    else
      depth = depth + (OPENING[self.kind] and 1 or CLOSING[self.kind] and -1 or 0)
      self:advance()
    end
  until depth == 0
end

--- Parses a name or a parenthesized expression, and the indexing and calls that follow it.
---@return integer? last_suffix the position of its first token
function Parser:parse_suffixed()
  local last_suffix
  if not self:accept "name" then
    self:parse_brackets()
  end
  while OPENING[self.kind] or self.kind == "literal" or self.kind == "." or self.kind == ":" do
    last_suffix = self.position
    if OPENING[self.kind] then
      self:parse_brackets()
    else
      self:advance(self.kind == "literal" and 1 or 2)
    end
  end
  return last_suffix
end

--- Parses a list of expressions.
function Parser:parse_expressions()
  repeat
    while UNARY[self.kind] do
      self:advance()
    end
    if self:accept "function" then
      self:parse_function {}
    elseif self.kind == "{" then
      self:parse_brackets()
    elseif not (self:accept "literal" or self:accept "...") then
      self:parse_suffixed()
    end
  until not (self:accept "," or BINARY[self.kind] and self:accept(self.kind))
end

---@param first integer the position of an assignment's target
---@param last_suffix integer?
function Parser:wrap_target(first, last_suffix)
  if last_suffix then
    self.before[first], self.before[last_suffix] = WRAP, ")"
  elseif not self.locals[self.tokens[first].text] then
    self.before[first] = WRAP .. "_ENV)."
  end
end

--- Turns `function a.b:c()` into an assignment.
function Parser:parse_function_statement()
  self.replacements[self.position] = ""
  self:advance(2)
  local first, last_suffix, is_method = self.position - 1, nil, false
  while self.kind ~= "(" do
    last_suffix, is_method, self.replacements[self.position] = self.position, self.kind == ":", "."
    self:advance(2)
  end
  self:wrap_target(first, last_suffix)
  local has_parameters = self.tokens[self.position + 1].kind ~= ")"
  self.replacements[self.position] = " = function("
    .. (is_method and (has_parameters and "self, " or "self") or "")
  self:parse_function(is_method and { self = true } or {})
end

function Parser:parse_assignment_or_call()
  repeat
    local first = self.position
    local last_suffix = self:parse_suffixed()
    if self.kind == "," or self.kind == "=" then
      self:wrap_target(first, last_suffix)
    end
  until not self:accept ","
  if self:accept "=" then
    self:parse_expressions()
  end
end

function Parser:parse_local()
  if self:accept "function" then
    self:read_names(self.locals)
    return self:parse_function {}
  end
  local names = self:read_names {}
  if self:accept "=" then
    self:parse_expressions()
  end
  maps.merge(self.locals, names)
end

--- Parses an `if`, `while`, `for` or `do`, which consist of optional expressions and blocks.
function Parser:parse_compound()
  local names = {}
  repeat
    local keyword = self.kind
    self:advance()
    if keyword == "for" then
      self:read_names(names)
      self:advance()
    end
    if keyword ~= "do" and keyword ~= "else" then
      self:parse_expressions()
      self:advance()
    end
    self:parse_block(names)
    names = {}
  until self:accept "end"
end

local COMPOUND = maps.word_set "if while for do"
local TOKEN_COUNTS = { [";"] = 1, ["break"] = 1, ["goto"] = 2, ["::"] = 3 }

function Parser:parse_statement()
  if TOKEN_COUNTS[self.kind] then
    self:advance(TOKEN_COUNTS[self.kind])
  elseif COMPOUND[self.kind] then
    self:parse_compound()
  elseif self.kind == "function" then
    self:parse_function_statement()
  elseif self:accept "local" then
    self:parse_local()
  elseif self:accept "repeat" then
    self:parse_block {}
  elseif not self:accept "return" then
    self:parse_assignment_or_call()
  elseif not BLOCK_ENDS[self.kind] and self.kind ~= ";" then
    self:parse_expressions()
  end
end

--- Stops at the token that ends the block, except that the condition of `until` is within its scope.
---@param names table<string, boolean> the locals that it starts with
function Parser:parse_block(names)
  local outer = self.locals
  self.locals = setmetatable(names, { __index = outer })
  while not BLOCK_ENDS[self.kind] do
    self:parse_statement()
  end
  if self:accept "until" then
    self:parse_expressions()
  end
  self.locals = outer
end

--- Returns a chunk that takes the guard as its argument, and then runs `text`.
---@param text string a chunk that compiles
---@param reports_calls boolean whether each function's body also runs within the result of the guard's `enter`
---@return string? chunk nil if `text` has a reserved name
function instrument.rewrite(text, reports_calls)
  text = lexer.normalize(text)
  local tokens = lexer.tokenize(text, 1)
  local parser = { tokens = tokens, position = 0, locals = { _ENV = true }, before = {}, replacements = {} }
  parser.prologue = reports_calls and ENTER or ""
  setmetatable(parser, Parser):advance()
  parser:parse_block {}

  local parts, last = { ("local %s = ...;"):format(instrument.GUARD) }, 0
  for position, token in ipairs(tokens) do
    if token.kind == "name" and token.text:sub(1, #instrument.GUARD) == instrument.GUARD then
      return nil
    end
    parts[#parts + 1] = text:sub(last + 1, token.first - 1)
      .. (parser.before[position] or "")
      .. (parser.replacements[position] or token.text)
    last = token.last
  end
  return table.concat(parts)
end

return instrument
