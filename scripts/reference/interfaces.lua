-- Generates the reference pages for the command line, from `--help`, and for the C API, from the headers.
local interfaces = {}

local HEADERS = { "common.h", "runtime.h", "engine.h" }

---@param program string
---@param command_line string
---@return string
local function capture_output(program, command_line)
  local pipe = assert(io.popen(("'%s' %s"):format(program, command_line)))
  local text = pipe:read "a"
  assert(pipe:close(), "command failed: shears " .. command_line)
  return text
end

---@param program string the path of the executable
---@return reference.Page
function interfaces.generate_command_page(program)
  local parts, links = {}, {}
  local function add_help(heading, subcommand)
    local help = capture_output(program, subcommand .. " --help"):gsub(" +\n", "\n")
    parts[#parts + 1] = ("%s shears %s\n\n```text\n%s```\n"):format(heading, subcommand, help)
  end
  for name in capture_output(program, "--help"):gmatch "\n  shears (%l+)" do
    links[#links + 1] = ("[`shears %s`](reference/commands.md#shears-%s)"):format(name, name)
    add_help("##", name)
  end
  parts[#parts + 1] = "## Bundled recipes\n"
  for name in capture_output(program, "recipes"):gmatch "%f[^\n%z]([%w_]+)  " do
    if name ~= "prune" then -- documented above as a subcommand
      add_help("###", "run " .. name)
    end
  end
  links[#links + 1] = "[the bundled recipes](reference/commands.md#bundled-recipes)"
  return {
    file = "commands.md",
    title = "Commands",
    summary = table.concat(links, ", "),
    text = table.concat(parts, "\n"),
  }
end

---@param comment string
---@return string
local function format_comment(comment)
  local text = comment:gsub("^/%* *", ""):gsub("%s*%*/$", ""):gsub("\n *%* ?", "\n")
  return (text:gsub("%f[%w_`]([Ss][Hh][Ee][Aa][Rr][Ss]_[%w_.]*[%w_])", "`%1`"):gsub("`(%b())", "%1`"))
end

---Returns the names of the functions, types and constants that `code` declares.
---@param code string
---@return string[]
local function list_declared_names(code)
  local names = {}
  local stripped_code = code:gsub("/%*.-%*/", ""):gsub("enum {", "enum "):gsub("%b{}", "")
  for statement in stripped_code:gmatch "[^;]+" do
    local callable = statement:match "%(%*([%w_]+)%)" or statement:match "([%w_]+)%("
    names[#names + 1] = callable or statement:match "SHEARS_[%u_]+" or statement:match "(shears_[%w_]+)%s*$"
  end
  return names
end

---@param declaration string the text after `SHEARS_API`; continuation lines are indented by that prefix
---@return string
local function dedent_declaration(declaration)
  return (declaration:gsub("\n" .. (" "):rep(#"SHEARS_API "), "\n"))
end

---Formats a header paragraph as Markdown: the declared names as a heading, the comment, and the code.
---@param paragraph string
---@return string? text nil for a preprocessor directive other than `#define`
local function format_paragraph(paragraph)
  local comment = paragraph:match "^/%*.-%*/" or ""
  local code = paragraph:sub(#comment + 1):gsub("^\n", "")
  local title = comment:match "^/%* %-%-%-%- (.*) %-%-%-%- %*/"
  if title then
    return ("### %s\n"):format(title)
  elseif code == "" or code:find "^#ifndef" then
    return format_comment(comment) .. "\n"
  elseif code:find "^#" and not code:find "^#define" then
    return nil
  end
  return ("#### %s\n\n%s```c\n%s\n```\n"):format(
    table.concat(list_declared_names(code), ", "),
    comment ~= "" and format_comment(comment) .. "\n\n" or "",
    code:gsub("SHEARS_API ([^;]*)", dedent_declaration)
  )
end

---@return reference.Page
function interfaces.generate_c_page()
  local parts, links = {}, {}
  for _, header in ipairs(HEADERS) do
    local file <close> = assert(io.open("include/shears/" .. header))
    links[#links + 1] = ("[`<shears/%s>`](reference/c.md#shears%s)"):format(header, header:gsub("%.", ""))
    parts[#parts + 1] = ("## shears/%s\n"):format(header)
    for paragraph in (file:read "a" .. "\n"):gmatch "(.-)\n\n" do
      parts[#parts + 1] = format_paragraph(paragraph)
    end
  end
  return { file = "c.md", title = "C", summary = table.concat(links, ", "), text = table.concat(parts, "\n") }
end

return interfaces
