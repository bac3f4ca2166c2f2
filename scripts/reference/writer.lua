-- Writes entries as one page of Markdown.
local Object = require("shears.base.class").Object
local notation = require "reference.notation"
local public_api = require "reference.public_api"

---@class reference.Writer
---@overload fun(file: string, types: table, type_links: table): reference.Writer
---@field types table<string, reference.Entry>
---@field type_links table<string, string> the link target of each type written so far
---@field file string
---@field paragraphs string[]
---@field sections {title: string, anchor: string, [integer]: string}[] each with links to its names
local Writer = Object:extend "Writer"

-- These types are not linked, and an undocumented parameter of one gets no detail line.
local COMMON_TYPES = { ["shears.Tensor"] = true, ["shears.Module"] = true, ["shears.Generator"] = true }

---@param file string
---@param types table<string, reference.Entry>
---@param type_links table<string, string> shared by all pages
function Writer:init(file, types, type_links)
  self.file, self.types, self.type_links, self.paragraphs, self.sections = file, types, type_links, {}, {}
end

---@param heading string
---@return string
local function make_anchor(heading)
  return "#" .. heading:lower():gsub("[^%w_ -]", ""):gsub(" ", "-")
end

---@param ... string the lines of the paragraph
function Writer:add_paragraph(...)
  local text = table.concat({ ... }, "\n")
  if text ~= "" then
    table.insert(self.paragraphs, text)
  end
end

---@param header string
---@param rows string[][]
function Writer:add_table(header, rows)
  local lines = { header, (header:gsub("[^|]+", "---")) }
  for _, cells in ipairs(rows) do
    lines[#lines + 1] = "| " .. table.concat(cells, "\0"):gsub("|", "\\|"):gsub("\0", " | ") .. " |"
  end
  self:add_paragraph(table.unpack(rows[1] and lines or {}))
end

---@param level integer levels 4 and deeper are omitted from the table of contents
---@param text string
---@param entry reference.Entry?
function Writer:add_heading(level, text, entry)
  self:add_paragraph(("#"):rep(level) .. " " .. text)
  if entry and entry.members and entry.type then
    self.type_links[entry.type] = self.file .. make_anchor(text)
  end
  if level == 2 then
    table.insert(self.sections, { title = text, anchor = make_anchor(text) })
  elseif level == 3 and entry then
    table.insert(self.sections[#self.sections], ("[%s](%s)"):format(entry.name, make_anchor(text)))
  end
end

---Formats a type as linked code. Link targets are `<<name>>` placeholders until all pages are written.
---@param text string
---@return string
function Writer:format_type(text)
  local code, names, links = "`" .. text:gsub("shears%.", "") .. "`", {}, {}
  for name in text:gmatch "shears%.[%w_.]*[%w_]" do
    if self.types[name] and not COMMON_TYPES[name] and not names[name] then
      names[#names + 1], names[name] = name, true
      links[#names] = ("[%s](<<%s>>)"):format(name:gsub("^shears%.", ""), name)
    end
  end
  if #names == 1 then
    return ("[%s](<<%s>>)"):format(code, names[1])
  end
  return names[1] and ("%s (see %s)"):format(code, table.concat(links, ", ")) or code
end

---Returns one line for each parameter or return value that the signature does not fully describe.
---@param entry reference.Entry
---@return string[]
function Writer:list_details(entry)
  local lines = {}
  local function add_item(label, item)
    local name = item.name ~= "" and (" *%s*"):format(item.name) or ""
    local type_text = item.type ~= "any" and " " .. self:format_type(item.type) or ""
    local description = item.description ~= "" and ": " .. item.description or ""
    lines[#lines + 1] = (label .. name .. type_text .. description):gsub("^ ", "")
  end
  for _, param in ipairs(entry.params or {}) do
    local uncommon_types = param.type:gsub("shears%.%w+", function(name)
      return COMMON_TYPES[name] and ""
    end)
    if param.description ~= "" or uncommon_types:find '["{(.]' then
      add_item("", param)
    end
  end
  for i, result in ipairs(entry.returns or {}) do
    local is_obvious = result.type == "any" or result.type == "shears.Tensor"
    if result.description ~= "" or #entry.returns > 1 or not is_obvious then
      add_item(i == 1 and "Returns" or "and", result)
    end
  end
  return lines
end

---Whether `member` is public and adds information to the member that it overrides.
---@param member reference.Entry
---@return boolean
local function is_listed(member)
  local is_call = member.name == "forward" and #(member.params or {}) > 1
  return not member.hidden and (is_call or not member.inherited) and not member.name:find "^%["
end

---@param entry reference.Entry
function Writer:add_fields(entry)
  local rows = {}
  for _, member in ipairs(entry.members) do
    if is_listed(member) and member.kind == "value" then
      local name = ("`%s%s`"):format(member.name, member.optional and "?" or "")
      rows[#rows + 1] = { name, self:format_type(member.type), member.text }
    end
  end
  self:add_table(("| %s | Type | Meaning |"):format(entry.name:find "Options$" and "Option" or "Field"), rows)
end

---@param entry reference.Entry
function Writer:add_methods(entry)
  local lines = {}
  for _, member in ipairs(entry.members) do
    if is_listed(member) and member.params then
      local call = (member.is_method and ":" or ".")
        .. member.name
        .. notation.format_arguments(member.params)
      lines[#lines + 1] = ("- **`%s`**%s"):format(call, member.inherited and "" or " " .. member.text)
      for _, detail in ipairs(self:list_details(member)) do
        lines[#lines + 1] = "  - " .. detail
      end
    end
  end
  self:add_paragraph(table.unpack(lines))
end

---Writes the types referenced by `entry` or its members that no page contains yet.
---@param entry reference.Entry
function Writer:add_referenced_types(entry)
  for _, part in ipairs { entry, table.unpack(entry.kind ~= "namespace" and entry.members or {}) } do
    if not part.hidden then
      for _, name in ipairs(public_api.list_referenced_types(part)) do
        local type_entry = name ~= "shears.Object" and self.types[name] -- Object has a separate section
        if type_entry and type_entry.kind ~= "class" and not self.type_links[name] then
          self:add_heading(4, "Type " .. type_entry.path, type_entry)
          self:add_body(type_entry)
        end
      end
    end
  end
end

---Writes `entry` without its heading.
---@param entry reference.Entry
function Writer:add_body(entry)
  if entry.params then
    self:add_paragraph("`" .. entry.path .. notation.format_arguments(entry.params) .. "`")
  elseif entry.aliased_type then
    self:add_paragraph(self:format_type(entry.aliased_type))
  elseif entry.kind == "value" and self.types[entry.type] then
    self:add_paragraph(self:format_type(entry.type))
  end
  self:add_paragraph(entry.text)
  if entry.example and entry.example[1] then
    self:add_paragraph("```lua", table.concat(entry.example, "\n"), "```")
  end
  local details = self:list_details(entry)
  if self.types[entry.parent] and entry.parent ~= "shears.Object" and not COMMON_TYPES[entry.parent] then
    details[#details + 1] = ("Extends [`%s`](<<%s>>)"):format(self.types[entry.parent].path, entry.parent)
  end
  self:add_paragraph(details[1] and "- " .. table.concat(details, "\n- ") or "")
  if entry.members and entry.kind ~= "namespace" then
    self:add_fields(entry)
    self:add_methods(entry)
  end
  self:add_referenced_types(entry)
end

---Writes `entry` and its members, nested namespaces last.
---@param entry reference.Entry
---@param level integer
function Writer:add_entry(entry, level)
  self:add_heading(level, entry.path, entry)
  self:add_body(entry)
  if entry.kind == "namespace" then
    for _, member in ipairs(entry.members) do
      if not member.hidden and member.kind ~= "namespace" then
        self:add_entry(member, 3)
      end
    end
  end
  for _, member in ipairs(entry.members or {}) do
    if not member.hidden and member.kind == "namespace" then
      self:add_entry(member, 2)
    end
  end
end

---Returns the page, preceded by its table of contents.
---@return string
function Writer:format_page()
  local contents = {}
  for i, section in ipairs(self.sections) do
    local names = section[1] and ":\n  " .. table.concat(section, ",\n  ") or ""
    contents[i] = ("- [**%s**](%s)%s"):format(section.title, section.anchor, names)
  end
  return table.concat(contents, "\n") .. "\n\n" .. table.concat(self.paragraphs, "\n\n") .. "\n"
end

---Returns links to the page's sections, for the index.
---@return string
function Writer:format_summary()
  local links = {}
  for i, section in ipairs(self.sections) do
    links[i] = ("[%s](reference/%s%s)"):format(section.title, self.file, section.anchor)
  end
  return table.concat(links, ", ")
end

return Writer
