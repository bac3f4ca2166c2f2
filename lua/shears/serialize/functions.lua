-- The nodes of a script's functions. A function is its code and one cell for each upvalue; closures that share a
-- variable share its cell. The globals that a function uses are saved with it.
local errors = require "shears.base.errors"
local function_source = require "shears.serialize.function_source"
local restricted_globals = require "shears.serialize.restricted_globals"
local symbol_index = require "shears.serialize.symbol_index"

local debug, dump = debug, string.dump

---@type table<string, shears.NodeType>
local types = {}

--- One upvalue of a closure.
---@alias shears.Cell {[1]: function, [2]: integer}

---@param flattener shears.Flattener
---@param node shears.ObjectNode of a function
---@param description string
local function warn_unavailable(flattener, node, description)
  flattener:warn(node, ("uses %s, which a loaded function does not have"):format(description))
end

--- Saves a global, or a script's own member of a standard library, such as "math.round".
---@param flattener shears.Flattener
---@param node shears.ObjectNode of the function that names it
---@param globals table
---@param key string
---@param value any
local function save_global(flattener, node, globals, key, value)
  local name, excluded = symbol_index.get_name(value)
  if excluded then
    return warn_unavailable(flattener, node, excluded)
  elseif value == nil or name == "lua:" .. key or key == "_G" or key == "_VERSION" then
    return
  end
  local owner = flattener:visit(globals, node, { label = "globals" })
  if not flattener.cache[owner] then
    flattener.cache[owner], owner.keys, owner.values = {}, {}, {}
  end
  if not flattener.cache[owner][key] then
    flattener.cache[owner][key] = true
    table.insert(owner.keys, key)
    owner.values[#owner.keys] = flattener:visit(value, node, { label = ("global '%s'"):format(key) })
  end
end

--- Handles each `a.b` where `a` is the globals, a standard library or `sh`, and each `require`.
---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param globals table
---@param visible table<string, any> the function's upvalues and globals
local function save_members(flattener, node, globals, visible)
  flattener.cache[node.code] = flattener.cache[node.code]
    or function_source.list_member_accesses(node.code.text)
  for _, member in ipairs(flattener.cache[node.code]) do
    local owner, key = visible[member[1]], member[2]
    local name = symbol_index.get_name(owner)
    if rawequal(owner, globals) then
      save_global(flattener, node, globals, key, rawget(globals, key))
    elseif name == "lua:require" and not restricted_globals.can_require(key) then
      warn_unavailable(flattener, node, ("the module '%s'"):format(key))
    elseif name == "shears" and restricted_globals.REJECTED[key] then
      warn_unavailable(flattener, node, "sh." .. key)
    elseif
      name
      and name:find "^lua:"
      and type(owner) == "table"
      and not restricted_globals.has_member(name:sub(5), key)
    then
      save_global(flattener, node, globals, name:sub(5) .. "." .. key, rawget(owner, key))
    end
  end
end

---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param upvalues table<string, any>
---@param global_names string[]
local function save_globals(flattener, node, upvalues, global_names)
  local environment = type(upvalues._ENV) == "table" and upvalues._ENV or _G
  local globals = restricted_globals.original_names[environment] == "_G" and environment or _G
  -- Any other `_ENV` is saved as an ordinary table, which may inherit missing names from the globals.
  local inherits = environment == globals or debug.getmetatable(environment)
  for _, name in ipairs(global_names) do
    if inherits and (environment == globals or rawget(environment, name) == nil) then
      upvalues[name] = rawget(globals, name)
      save_global(flattener, node, globals, name, upvalues[name])
    end
  end
  save_members(flattener, node, globals, upvalues)
end

--- The code of a function, found once for all of its closures.
---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param fn function
---@return shears.ObjectNode code
---@return string[] global_names
local function visit_code(flattener, node, fn)
  local bytecode = dump(fn)
  local code_node = flattener.memo[bytecode]
  if not code_node then
    local code, global_names = function_source.find(fn, flattener.cache)
    if not code then
      local info = debug.getinfo(fn, "S")
      local reason =
        "the source of the function at %s:%d is not known; it came from bytecode, or its source is unavailable"
      flattener:reject(node, nil, reason:format(info.short_src, info.linedefined))
    end
    code_node = flattener:add(code --[[@as shears.ObjectNode]], bytecode, global_names, node)
    code_node.kind = "code"
  end
  return code_node, flattener.objects[code_node]
end

---@param flattener shears.Flattener
---@param node shears.ObjectNode
---@param cell shears.Cell
---@return shears.ObjectNode
local function visit_cell(flattener, node, cell)
  local name, value = debug.getupvalue(cell[1], cell[2])
  local identity = "cell " .. tostring(debug.upvalueid(cell[1], cell[2]))
  if flattener.is_copy and name == "_ENV" then
    return flattener:share(cell)
  elseif flattener.memo[identity] then
    return flattener.memo[identity]
  end
  local _, excluded = symbol_index.get_name(value)
  if excluded and not flattener.is_copy then
    warn_unavailable(flattener, node, excluded)
    value = nil
  end
  local cell_node = flattener:add({ kind = "cell" }, identity, cell, node)
  cell_node.value = flattener:visit(value, node, { label = ("upvalue '%s'"):format(name) })
  return cell_node
end

types["function"] = {
  fields = { code = "code", cells = "cell[]?" },
  is_code = true,

  read = function(flattener, node, fn)
    local order, indices = function_source.list_upvalues(fn)
    local cells, upvalues, global_names = {}, {}, nil
    for index, name in ipairs(order) do
      cells[flattener.is_copy and index or name] = { fn, indices[index] }
      upvalues[name] = select(2, debug.getupvalue(fn, indices[index]))
    end
    if flattener.is_copy then
      node.bytecode = dump(fn)
    else
      node.code, global_names = visit_code(flattener, node, fn)
      order = node.code.upvalues
    end
    node.cells = {}
    for index, name in ipairs(order) do
      node.cells[index] = visit_cell(flattener, node, cells[flattener.is_copy and index or name])
    end
    if global_names then
      save_globals(flattener, node, upvalues, global_names)
    end
  end,

  create = function(builder, node)
    local fn = node.bytecode and function_source.load_dump(node.bytecode) or builder:get(node.code)()
    local cells = builder:get_all(node.cells)
    local _, indices = function_source.list_upvalues(fn)
    if #cells ~= #indices then
      errors.fail("a function has %d upvalues and %d cells", #indices, #cells)
    end
    for index, cell in ipairs(cells) do
      debug.upvaluejoin(fn, indices[index], cell[1], cell[2])
    end
    return fn
  end,
}

types.code = {
  fields = {
    text = "string",
    chunk = "string",
    line = "integer",
    upvalues = "string[]?",
    constants = "string[]?",
    constant_values = "value[]?",
  },
  is_code = true,
  create = function(_, node)
    for _, list in ipairs { "upvalues", "constants", "constant_values" } do
      node[list] = node[list] or {}
    end
    local factory, message = function_source.compile(node --[[@as shears.Code]])
    return factory or errors.fail("%s", message)
  end,
}

types.cell = {
  fields = { value = "value?" },
  is_code = true,
  create = function()
    local variable -- luacheck: ignore 221
    local function owner()
      return variable
    end
    return { owner, 1 }
  end,
  fill = function(builder, node, cell)
    debug.setupvalue(cell[1], cell[2], builder:get(node.value))
  end,
}

types.globals = {
  fields = { keys = "string[]?", values = "value[]?" },
  is_code = true,

  -- The first is the one whose libraries the names refer to.
  create = function(builder)
    local globals = builder.has_used_globals and restricted_globals.new() or builder:get_globals()
    builder.has_used_globals = true
    return globals
  end,

  -- The libraries come first, since a global may replace one.
  fill = function(builder, node, globals)
    local contents = builder:set_entries(node, {})
    for key, value in pairs(contents) do
      local library, member = key:match "^(.-)%.(.*)$"
      if library and restricted_globals.can_require(library) and globals[library] then
        globals[library][member] = value
      end
    end
    for key, value in pairs(contents) do
      if not key:find(".", 1, true) then
        globals[key] = value
      end
    end
  end,
}

return types
