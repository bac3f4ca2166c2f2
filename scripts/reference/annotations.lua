-- Parses the `---` comments of the library's sources, each with the statement below it.
local annotations = {}

---A parameter, a return value or a field.
---@class reference.Item
---@field name string
---@field type string
---@field description string
---@field optional boolean?
---@field hidden boolean?
---@field default any
---@field by_name boolean? can be passed only by name
---@field spread boolean? an array that may be passed as separate arguments

---@class reference.Comment
---@field file string
---@field line integer of the statement
---@field text string
---@field example string[] the indented lines
---@field names table<string, "listed"|"declared"> the names that the comment documents
---@field params reference.Item[]
---@field returns reference.Item[]
---@field fields reference.Item[]
---@field operators string[]
---@field generics string[]
---@field hidden boolean?
---@field signature string? a `fun(...)` type, from `@type` or `@overload`
---@field type string? any other `@type`, or the target of an alias
---@field type_name string? the class or alias that the comment declares
---@field parent string?
---@field variable string? the local that the statement declares
---@field owner string? the table in which the statement defines a function
---@field arguments string? the function's parameter list, with `self` for a method

---Splits the leading type from `text`, at the first space outside brackets that does not follow `:` or `,`.
---@param text string
---@return string type
---@return string rest
function annotations.split_type(text)
  local index = 1
  while index <= #text do
    local group = text:match("^%b()", index) or text:match("^%b{}", index) or text:match("^%b<>", index)
    group = group or text:match("^%b[]", index) or text:match('^%b""', index) or text:match("^[:,] ", index)
    if not group and text:sub(index, index) == " " then
      break
    end
    index = index + (group and #group or 1)
  end
  return text:sub(1, index - 1), (text:sub(index + 1):gsub("^[#%s]+", ""))
end

---Parses "name type description". The name or the type may end in `?`.
---@param text string
---@return reference.Item
function annotations.parse_item(text)
  local name, rest = annotations.split_type(text)
  local type_text, description = annotations.split_type(rest)
  type_text = type_text:gsub("|nil$", "?")
  local is_function = type_text:find "^fun%(" -- a trailing `?` is part of the return type
  local optional = name:find "%?$" or (type_text:find "%?$" and not is_function)
  type_text = is_function and type_text or type_text:gsub("%?$", "")
  return {
    name = name:gsub("%?$", ""),
    type = type_text:find "^%b()$" and type_text:sub(2, -2) or type_text,
    description = description,
    optional = optional and true or nil,
    hidden = description:find "^Internal" and true,
  }
end

---@type table<string, fun(comment: reference.Comment, text: string): reference.Item?>
local tags = {}

function tags.param(comment, text)
  table.insert(comment.params, annotations.parse_item(text))
  return comment.params[#comment.params]
end

function tags.field(comment, text)
  local scope, rest = text:match "^(%a+) (%S+ .*)"
  local is_hidden = scope == "private" or scope == "package" or scope == "protected"
  local field = annotations.parse_item((is_hidden or scope == "public") and rest or text)
  field.hidden = field.hidden or is_hidden
  table.insert(comment.fields, field)
  return field
end

tags["return"] = function(comment, text)
  local type_text, description = annotations.split_type(text)
  local name, rest = description:match "^([%w_.]+)[#%s]*(.*)"
  if not name or text:sub(#type_text + 2, #type_text + 2) == "#" then
    name, rest = "", description
  end
  table.insert(comment.returns, { name = name, type = type_text, description = rest })
  return comment.returns[#comment.returns]
end

function tags.class(comment, text)
  comment.type_name, comment.parent = text:match "^[%w_.]+", text:match "^[%w_.]+: *([%w_.]+)"
end

function tags.alias(comment, text)
  local name, rest = annotations.split_type(text)
  local type_text, description = annotations.split_type(rest)
  comment.type_name, comment.type, comment.text = name, type_text, comment.text .. " " .. description
end

function tags.type(comment, text)
  local type_text = annotations.split_type(text)
  local key = type_text:find "^fun%(" and "signature" or "type"
  comment[key] = comment[key] or type_text
end
tags.overload = tags.type

function tags.operator(comment, text)
  table.insert(comment.operators, text)
end

function tags.generic(comment, text)
  for name in text:gsub(":[^,]*", ""):gmatch "[%w_]+" do
    table.insert(comment.generics, name)
  end
end

function tags.private(comment)
  comment.hidden = true
end
tags.package, tags.protected = tags.private, tags.private

---Records in `comment` the names that `statement` declares.
---@param comment reference.Comment
---@param statement string
local function parse_statement(comment, statement)
  local owner, separator, name, arguments = statement:match "^function ([%w_.]+)([.:])([%w_]+)%(([^)]*)"
  if owner then
    comment.owner, comment.arguments = owner, (separator == ":" and "self, " or "") .. arguments
  else
    name = statement:match "^local function ([%w_]+)"
    comment.arguments = statement:match "function[%w_ ]*%(([^)]*)"
  end
  comment.variable = statement:match "^local ([%w_]+) ="
  local targets = statement:gsub("^local ", ""):match "^([%w_., ]+) =" or name or ""
  for target in targets:gmatch "([%w_]+)%f[^%w_.]" do
    comment.names[target] = "declared"
  end
  local quoted_name = statement:match '^[^"]*[%w_][( ]"([%w_]+)"'
  if quoted_name then
    comment.names[quoted_name] = "declared"
  end
end

---Moves a leading "`a`, `b`:" from `comment.text` to `comment.names`.
---@param comment reference.Comment
local function parse_listed_names(comment)
  local list, text = comment.text:match "^(`[%w_`, ]+`): (.*)"
  if list and not list:gsub("`[%w_]+`", ""):find "[^, ]" then
    comment.text, comment.names = text:gsub("^%l", string.upper), {}
    for name in list:gmatch "[%w_]+" do
      comment.names[name] = "listed"
    end
  end
end

---@param file string
---@param line integer
---@param lines string[] without the leading `---`
---@param statement string
---@return reference.Comment
local function parse_comment(file, line, lines, statement)
  ---@type reference.Comment
  local comment = {
    file = file,
    line = line,
    text = "",
    example = {},
    names = {},
    params = {},
    returns = {},
    fields = {},
    operators = {},
    generics = {},
  }
  local item -- the most recent item; an untagged line continues its description
  for _, raw_line in ipairs(lines) do
    local text = raw_line:match "^ *(.*)"
    local tag, rest = text:match "^@(%a+) *(.*)"
    if tag then
      item = tags[tag] and tags[tag](comment, rest)
    elseif comment.type and text:find "^|" then
      comment.type = (comment.type .. "|" .. annotations.split_type(text:match "^| *(.*)")):gsub("^|", "")
    elseif item then
      item.description = item.description .. " " .. text
    elseif raw_line:find "^    " then
      table.insert(comment.example, (raw_line:gsub("^     ?", "")))
    elseif text ~= "" then
      comment.text = comment.text .. " " .. text
    end
  end
  comment.text = comment.text:match "^ *(.-) *$"
  parse_statement(comment, statement)
  parse_listed_names(comment)
  comment.hidden = comment.hidden or comment.text:find "^Internal" ~= nil
  return comment
end

---Whether `text` starts a new comment directly below another: a second type, or a second list of names.
---@param text string
---@param previous_lines string[]
---@return boolean
local function starts_new_comment(text, previous_lines)
  local previous_text = table.concat(previous_lines, "\n")
  if text:find "^@class" or text:find "^@alias" then
    return (previous_text:find "@class" or previous_text:find "@alias") ~= nil
  end
  return (text:find "^`[%w_]+`[:,]" and previous_text:find "^`[%w_`,%s]+`: " and previous_text:find "%.$")
    ~= nil
end

---Returns the comments of `file` in order, with an empty one for each undocumented function.
---@param file string
---@return reference.Comment[]
function annotations.parse_file(file)
  local comments, lines, line_number = {}, {}, 0
  for line in io.lines(file) do
    line_number = line_number + 1
    local text, statement = line:match "^ *%-%-%-(.*)", line:match "^ *(.*)"
    local is_function = statement:find "^function " or statement:find "^local function "
    if text and starts_new_comment(text, lines) then
      comments[#comments + 1], lines = parse_comment(file, 0, lines, ""), { text }
    elseif text then
      lines[#lines + 1] = text
    elseif is_function or (lines[1] and not statement:find "^%-%-") then
      comments[#comments + 1], lines = parse_comment(file, line_number, lines, statement), {}
    end
  end
  return comments
end

---Parses the parameters and return values of a `fun(...)` type.
---@param signature string
---@return reference.Item[] params
---@return reference.Item[] returns
function annotations.split_signature(signature)
  local function split_list(list)
    local masked = list
    for _, brackets in ipairs { "%b()", "%b{}", "%b<>", "%b[]" } do
      masked = masked:gsub(brackets, function(group)
        return ("#"):rep(#group)
      end)
    end
    local parts = {}
    for first, next_index in masked:gmatch " *()[^,]+()" do
      parts[#parts + 1] = list:sub(first, next_index - 1)
    end
    return parts
  end
  local param_list, results = signature:match "^fun(%b()):? *(.*)"
  local params, returns = {}, {}
  for i, part in ipairs(split_list(param_list:sub(2, -2))) do
    params[i] = annotations.parse_item(part:find ":" and part:gsub(":", "", 1) or part .. " any")
  end
  for i, part in ipairs(split_list(results)) do
    returns[i] = { name = "", type = part, description = "" }
  end
  return params, returns
end

return annotations
