-- Parses a page of the manual: its code blocks, its links, and the anchors of its headings.
local markdown = {}

--- Follows GitHub's rules for heading anchors.
local function make_anchor(heading)
  local text = heading:gsub("%[(.-)%]%b()", "%1")
  return (text:lower():gsub("[^%w_ %-\128-\255]", ""):gsub(" ", "-"))
end

local function add_anchor(page, heading)
  local base = make_anchor(heading)
  local anchor, duplicate_count = base, 0
  while page.anchors[anchor] do
    duplicate_count = duplicate_count + 1
    anchor = base .. "-" .. duplicate_count
  end
  page.anchors[anchor] = true
end

local function parse_text_line(page, line, location)
  local heading = line:match "^#+ (.*)"
  if heading then
    add_anchor(page, heading)
  end
  for anchor in line:gmatch '<a %a+="(.-)"' do
    page.anchors[anchor] = true
  end
  for target in line:gsub("`.-`", ""):gmatch "%]%((.-)%)" do
    table.insert(page.links, { target = target, location = location })
  end
end

--- A block has `language`, `text`, `location` and optionally `directive`, the HTML comment on the previous
--- line. Code outside an unindented ``` fence is an error, because it would not be run.
function markdown.parse(text, name)
  local page = { blocks = {}, links = {}, anchors = {} }
  local block, previous_line, line_number = nil, "", 0
  for line in text:gmatch "([^\n]*)\n?" do
    line_number = line_number + 1
    local location = name .. ":" .. line_number
    if block and line == "```" then
      table.insert(page.blocks, block)
      block = nil
    elseif block then
      block.text = block.text .. line .. "\n"
    elseif line:find "^```" then
      block = {
        language = line:sub(4),
        text = "",
        location = location,
        directive = previous_line:match "^<!%-%- (.*) %-%->$",
      }
    elseif
      line:find "^[%s>]*```"
      or line:find "^%s*~~~"
      or (previous_line == "" and line:find "^%s%s%s%s+%S")
    then
      error(location .. ": expected code inside unindented ``` fences", 0)
    else
      parse_text_line(page, line, location)
    end
    previous_line = line
  end
  if block then
    error(block.location .. ": unterminated code block", 0)
  end
  return page
end

function markdown.parse_file(path)
  local file <close> = assert(io.open(path))
  return markdown.parse(file:read "a", path)
end

return markdown
