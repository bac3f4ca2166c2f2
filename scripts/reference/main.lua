-- Writes the API reference and the editors' definitions. Run from the project root:
--
--     build/shears run scripts/reference/main.lua [--check | --missing]
package.path = "scripts/?.lua;" .. package.path

local definitions = require "reference.definitions"
local generate_lua_pages = require "reference.pages"
local interfaces = require "reference.interfaces"
local maps = require "shears.base.maps"
local public_api = require "reference.public_api"
local sh = require "shears"

local options = sh.recipe {
  "Write docs/reference.md, docs/reference and lua/meta from the library's annotations.",
  { "check", false, "write nothing, and fail if a file is out of date" },
  { "missing", false, "write nothing, and list the public names that have no description" },
}

local NOTICE = "<!-- Written by `./build.sh reference`. Change the annotations, and not this file. -->\n"

local INDEX = [[
# API reference

Every public name, with its arguments and their defaults. Any other name is private, and may change.

| Page | Names |
|---|---|
%s

## Reading a signature

- `sh` is `require "shears"`. `:name` is a method, and `.name` a function of the class itself.
- `dim?` is optional, and `keepdim = false` has that default.
- Where a signature shows its defaults, any argument may be passed by name in one trailing table, as in
  `sh.nn.Conv2d(2, 4, 3, {padding = 1})`.
- A list of sizes may often be passed as separate arguments, as in `sh.zeros(2, 3)` and `t:view(2, 3)`.
- Dimensions and positions are 1-based, and -1 is the last. Indices stored in tensors are 0-based.
- Every [class](reference/nn.md#classes) can be extended.
- Every layer and loss of `sh.nn` is a [module](reference/nn.md#shnnmodule): call an instance to run it.

## Completion in an editor

`lua/meta/shears.lua` has the same names for the [Lua language server](https://luals.github.io). It is installed as
`share/shears/library/shears.lua`. List that directory in a `.luarc.json` beside your recipes:

```json
{ "runtime.version": "Lua 5.4", "workspace.library": ["/usr/local/share/shears/library"] }
```

In your own annotations, a type has `sh.` before the name that it has here: `---@param target sh.Target`.
]]

---@param api reference.PublicApi
---@return table<string, string> contents by path
local function generate_files(api)
  local pages, rows = generate_lua_pages(api), {}
  table.insert(pages, interfaces.generate_command_page(arg[-2]))
  table.insert(pages, interfaces.generate_c_page())
  local files = {
    ["lua/meta/shears.lua"] = definitions.generate_public(api),
    ["lua/meta/core.lua"] = definitions.generate_core(),
  }
  for i, page in ipairs(pages) do
    rows[i] = ("| [%s](reference/%s) | %s |"):format(page.title, page.file, page.summary)
    files["docs/reference/" .. page.file] = ("%s# %s\n\nPart of the [API reference](../reference.md).\n\n%s"):format(
      NOTICE,
      page.title,
      page.text
    )
  end
  files["docs/reference.md"] = NOTICE .. INDEX:format(table.concat(rows, "\n"))
  return files
end

---@param path string
---@return string?
local function read_file(path)
  local file <close> = io.open(path, "rb")
  return file and file:read "a"
end

local api = public_api.collect()
if options.missing then
  for _, entry in ipairs(public_api.find_undocumented(api)) do
    print(entry.path, entry.file or "")
  end
  return
end

local files, stale_paths = generate_files(api), {}
for _, path in ipairs(maps.sorted_keys(files)) do
  if read_file(path) ~= files[path] then
    table.insert(stale_paths, path)
  end
end
if options.check and stale_paths[1] then
  error(
    ("generated files are out of date; run ./build.sh reference: %s"):format(table.concat(stale_paths, ", ")),
    0
  )
end
for _, path in ipairs(stale_paths) do
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(files[path]))
end
