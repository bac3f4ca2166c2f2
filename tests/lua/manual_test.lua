-- Runs every code block of the README and the manual, and checks every link. A page's blocks run in order, in
-- one temporary directory.
--
--   lua        A whole script. Each `--> text` is a line that it must print.
--              With a first line such as `-- train.lua` it is saved instead, and a later block must use it.
--   c, cmake   A file, named in its first line: `/* host.c */`, `# CMakeLists.txt`. A later block builds it.
--   sh         Runs in bash, and must succeed; after the line `<!-- fails -->`, it must exit with 1.
--   text       Lines that the previous block printed. After `<!-- numbers vary -->`, any number matches.
--
-- In output, `...` matches any text, and runs of spaces count as one. Exceptions are listed below.
local lu = require "luaunit"
local markdown = require "manual.markdown"
local runner = require "manual.runner"

-- These need PyTorch, or at least Python. tests/parity/test_manual.py runs every one of them.
local PYTHON = "python"

-- These pages are generated, and their blocks are declarations and help texts. The generator's test covers
-- them.
local GENERATED_PATTERN = "^docs/reference"

-- `./build.sh` cannot run inside the tests that it started. Its stub accepts only these commands.
local BUILD_COMMANDS = {
  build = "builds the executable that runs these tests",
  test = "runs these tests",
  demo = "quickstart_test.lua runs its recipe",
  bench = "a benchmark; the tests build its programs",
}

-- Text that is replaced in a block before it runs.
local REPLACEMENTS = {
  -- Whether a speed-up is reached depends on measured times. prune_command_test.lua covers the search.
  ["docs/your-model.md"] = { "--speedup 1.3", "--sparsity 0.5 --steps 0" },
}

local function create_build_stub()
  local commands = {}
  for command in pairs(BUILD_COMMANDS) do
    commands[#commands + 1] = command
  end
  return ('#!/bin/sh\ncase "${1:-build}" in %s) ;; *) exit 2 ;; esac\n'):format(table.concat(commands, "|"))
end

local function list_runnable_blocks(path)
  local blocks, replacement, replacement_count = {}, REPLACEMENTS[path], 0
  for _, block in ipairs(markdown.parse_file(path).blocks) do
    if replacement then
      local text, count = block.text:gsub(replacement[1]:gsub("%p", "%%%0"), replacement[2])
      block.text, replacement_count = text, replacement_count + count
    end
    if block.language ~= PYTHON then
      table.insert(blocks, block)
    end
  end
  lu.assertEquals(replacement_count, replacement and 1 or 0, "the replacement must apply once")
  return blocks
end

local pages = { "README.md" }
for path in io.popen("find docs -name '*.md' | sort"):lines() do
  pages[#pages + 1] = path
end

local tests = {}

for _, path in ipairs(pages) do
  if not path:find(GENERATED_PATTERN) then
    tests["test_code_blocks_pass_in_" .. path:gsub("%.md$", ""):gsub("%W", "_")] = function()
      runner.run_blocks(list_runnable_blocks(path), create_build_stub())
    end
  end
end

function tests.test_build_sh_help_lists_stubbed_commands()
  local help = io.popen("./build.sh help"):read "a"
  for command in pairs(BUILD_COMMANDS) do
    lu.assertStrContains(help, "\n  " .. command .. " ")
  end
end

local function resolve_link(page, target)
  local path, count = (page:match "^.*/" or "") .. target, 1
  while count > 0 do
    path, count = path:gsub("[^/.]+/%.%./", "", 1)
  end
  return path
end

function tests.test_links_resolve_and_reach_every_page()
  local parsed_pages, is_linked, link_errors = {}, { ["README.md"] = true }, {}
  for _, path in ipairs(pages) do
    parsed_pages[path] = markdown.parse_file(path)
  end
  for _, page in ipairs(pages) do
    for _, link in ipairs(parsed_pages[page].links) do
      local target, anchor = link.target:match "^([^#]*)#?(.*)$"
      local path = target == "" and page or resolve_link(page, target)
      local file <close> = io.open(path)
      local target_exists = file
        and (anchor == "" or parsed_pages[path] and parsed_pages[path].anchors[anchor])
      if not target_exists and not target:find "^https://" then
        link_errors[#link_errors + 1] = link.location .. ": " .. link.target
      end
      is_linked[path] = is_linked[path] or path ~= page
    end
  end
  for _, page in ipairs(pages) do
    if not is_linked[page] then
      table.insert(link_errors, "nothing links to " .. page)
    end
  end
  lu.assertEquals(link_errors, {})
end

function tests.test_runner_invalid_page_raises_error()
  for text, expected_message in pairs {
    ["```lua\nerror 'oh'\n```"] = "page:1: exited with status 1",
    ["```lua\nprint(1) --> 2\n```"] = "expected the line\n2",
    ["```lua\n-- a.lua\n```"] = "no later block runs a.lua",
    ["```sh\nfalse\ntrue\n```"] = "exited with status 1",
    ["<!-- fails -->\n```sh\ntrue\n```"] = "exited with status 0",
    ["```sh\n./build.sh tset\n```"] = "exited with status 2",
    ["```sh\necho a; echo b\n```\n```text\nb\na\n```"] = "page:4: expected the line\na",
    ["```text\na\n```"] = "without a preceding command",
    ["```c\nint x;\n```"] = "with the file name",
    ["```perl\n```"] = "unsupported block language 'perl'",
    ["Run:\n\n    shears\n"] = "page:3: expected code inside",
    ["```sh\n"] = "unterminated code block",
  } do
    lu.assertErrorMsgContains(expected_message, function()
      runner.run_blocks(markdown.parse(text, "page").blocks, create_build_stub())
    end)
  end
end

return tests
