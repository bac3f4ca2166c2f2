-- Flattens a value into an object graph. It uses queues instead of recursion, so the depth is unlimited.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local function_source = require "shears.serialize.function_source"
local lexer = require "shears.serialize.function_source.lexer"
local members = require "shears.module.members"
local node_types = require "shears.serialize.node_types"
local plan = require "shears.compile.plan"
local restricted_globals = require "shears.serialize.restricted_globals"
local storages = require "shears.serialize.storages"
local symbol_index = require "shears.serialize.symbol_index"

local debug, io = debug, io

--- How a node is reached from its parent: a key, or a label such as "upvalue 'x'".
---@alias shears.PathStep boolean|number|string|{label: string}

---@class shears.Flattener: shears.ObjectGraph
---@field objects table<shears.ObjectNode, any>
---@field shared table<shears.ObjectNode, any>
---@field warnings string[]
---@field error_prefix string
---@field is_copy boolean
---@field memo table<any, shears.ObjectNode>
---@field numbers table<shears.ObjectNode, integer>
---@field parents table<shears.ObjectNode, shears.ObjectNode>
---@field steps table<shears.ObjectNode, shears.PathStep>
---@field queues table<string, {done: integer, [integer]: any}>
---@field cache table private to the node types
local Flattener = {}
Flattener.__index = Flattener

local MAX_PATH_STEPS = 40

--- The last steps of the path from the root.
---@param node shears.ObjectNode?
---@param step shears.PathStep?
---@return shears.PathStep[]
function Flattener:list_steps(node, step)
  local steps = { step }
  while node and #steps < MAX_PATH_STEPS do
    if self.steps[node] ~= nil then
      table.insert(steps, 1, self.steps[node])
    end
    node = self.parents[node]
  end
  if node then
    table.insert(steps, 1, { label = "..." })
  end
  return steps
end

--- As in `value.model.fc.log`.
---@param node shears.ObjectNode?
---@param step shears.PathStep?
---@return string
function Flattener:format_path(node, step)
  local parts = { "value" }
  for index, key in ipairs(self:list_steps(node, step)) do
    parts[index + 1] = type(key) == "table" and "<" .. key.label .. ">"
      or lexer.is_name(key) and "." .. key
      or "[" .. errors.describe(key) .. "]"
  end
  return table.concat(parts)
end

---@param node shears.ObjectNode?
---@param step shears.PathStep?
---@param reason string
function Flattener:reject(node, step, reason)
  local action = self.is_copy and "copy" or "save"
  errors.fail("%s: cannot %s %s: %s", self.error_prefix, action, self:format_path(node, step), reason)
end

---@param node shears.ObjectNode
---@param text string
function Flattener:warn(node, text)
  table.insert(self.warnings, ("%s: %s %s"):format(self.error_prefix, self:format_path(node), text))
end

--- Adds a node. Modules are read first, so that a tensor gets the name that it has in its model.
---@param node shears.ObjectNode
---@param identity any
---@param object any the argument of its type's `read`
---@param parent shears.ObjectNode?
---@param step shears.PathStep?
---@return shears.ObjectNode
function Flattener:add(node, identity, object, parent, step)
  table.insert(self.nodes, node)
  self.memo[identity], self.numbers[node] = node, #self.nodes
  self.objects[node], self.parents[node], self.steps[node] = object, parent, step
  if node_types[node.kind] and node_types[node.kind].read then
    table.insert(self.queues[(node.kind == "module" or node.kind == "slot") and "modules" or "others"], node)
  end
  return node
end

--- A node for an object that a copy shares with its source.
---@param object any
---@return shears.ObjectNode
function Flattener:share(object)
  local node = { kind = "shared" }
  self.shared[node] = object
  return node
end

---@param object any
---@return string? kind
---@return string? reason why it cannot be serialized
local function classify(object)
  if type(object) == "table" then
    local is_globals = rawequal(object, _G) or restricted_globals.original_names[object] == "_G"
    return is_globals and "globals"
      or class.is_class(object) and "class"
      or plan.is_plan(object) and "plan"
      or "table"
  elseif type(object) == "function" then
    local origin = function_source.get_origin(object)
    return origin == "script" and "function" or nil,
      origin == "C" and "it is a C function that is not part of Lua or shears, or an iterator"
        or "it is an iterator, or another private function of shears"
  elseif type(object) == "thread" then
    return nil, "it is a coroutine"
  end
  local kind = core.is_tensor(object) and "tensor" or arguments.is_module(object) and "module"
  local file = io and io.type(object)
  local reason = file and (file == "file" and "it is an open file" or "it is a closed file")
    or ("it is a foreign userdata (%s)"):format(errors.describe(object))
  return kind or members.is_slot(object) and "slot" or nil, reason
end

--- Whether a copy can share this unnamed object: it is code, and holds no state of the source.
---@param object any
---@param kind string?
---@return boolean
local function is_shared_by_copies(object, kind)
  if kind == "table" then
    return rawequal(rawget(object, "__index"), object)
  elseif not kind and type(object) == "function" then
    return type(select(2, debug.getupvalue(object, 1))) ~= "thread" -- as from coroutine.wrap
  end
  return kind == "class"
    or kind == "globals"
    or io and (rawequal(object, io.stdout) or rawequal(object, io.stderr))
end

--- Returns the graph's value for `object`: itself if it is plain, or else its node.
---@param object any
---@param parent shears.ObjectNode?
---@param step shears.PathStep?
---@return any
function Flattener:visit(object, parent, step)
  local lua_type = type(object)
  if lua_type == "nil" or lua_type == "boolean" or lua_type == "number" or lua_type == "string" then
    return object
  elseif self.memo[object] then
    return self.memo[object]
  end
  local kind, reason = classify(object)
  local name, excluded = symbol_index.get_name(object)
  if self.is_copy and (name or excluded or is_shared_by_copies(object, kind)) then
    return self:add(self:share(object), object, object, parent, step)
  elseif excluded then
    self:reject(parent, step, ("it is %s, which a checkpoint cannot restore"):format(excluded))
  elseif not name and not kind then
    self:reject(parent, step, reason --[[@as string]])
  end
  if name and restricted_globals.REJECTED[name:match "^[^.]*"] then
    local warning = "%s: %s is sh.%s, which raises an error once it is loaded"
    table.insert(self.warnings, warning:format(self.error_prefix, self:format_path(parent, step), name))
  end
  local node = name and kind ~= "globals" and { kind = "name", name = name } or { kind = kind }
  return self:add(node, object, object, parent, step)
end

local TYPE_ORDER = { boolean = 1, number = 2, string = 3 }

---@param a any
---@param b any
---@return boolean
local function compare_plain_keys(a, b)
  if type(a) ~= type(b) then
    return TYPE_ORDER[type(a)] < TYPE_ORDER[type(b)]
  elseif type(a) == "boolean" then
    return b and not a
  end
  return a < b
end

--- Sets the node's `keys` and `values` from a table, in a deterministic order. Keys that are objects are
--- deferred until the end of the traversal, when most of them have a number.
---@param node shears.ObjectNode
---@param contents table
---@param is_omitted (fun(key: any, value: any): boolean?)?
function Flattener:visit_entries(node, contents, is_omitted)
  local plain, deferred = {}, { node = node, contents = {} }
  for key, value in next, contents do
    if not (is_omitted and is_omitted(key, value)) then
      table.insert(TYPE_ORDER[type(key)] and plain or deferred, key)
      deferred.contents[key] = value
    end
  end
  table.sort(plain, compare_plain_keys)
  node.keys, node.values = plain, {}
  for index, key in ipairs(plain) do
    node.values[index] = self:visit(deferred.contents[key], node, key)
  end
  if #deferred > 0 then
    table.insert(self.queues.keyed, deferred)
  end
end

---@param deferred {node: shears.ObjectNode, contents: table, [integer]: any}
function Flattener:read_object_keys(deferred)
  local node = deferred.node
  table.sort(deferred, function(a, b)
    return (self.numbers[self.memo[a]] or math.huge) < (self.numbers[self.memo[b]] or math.huge)
  end)
  for _, key in ipairs(deferred) do
    table.insert(node.keys, self:visit(key, node, { label = "a key" }))
    local step = { label = "under " .. errors.describe(key) }
    table.insert(node.values, self:visit(deferred.contents[key], node, step))
  end
end

---@param queue {done: integer, [integer]: any}
---@return any
local function pop(queue)
  local item = queue[queue.done + 1]
  queue.done = queue.done + (item and 1 or 0)
  return item
end

--- The graph of a value, which is not modified. None of the script's code runs.
---@param value any
---@param error_prefix string
---@param is_copy boolean? for a copy, which needs no source text and owns its tensor elements
---@return shears.Flattener
return function(value, error_prefix, is_copy)
  local flattener = setmetatable({
    error_prefix = error_prefix,
    is_copy = is_copy or false,
    queues = { modules = { done = 0 }, others = { done = 0 }, keyed = { done = 0 } },
  }, Flattener)
  for field in ("nodes objects shared warnings memo numbers parents steps cache"):gmatch "%S+" do
    flattener[field] = {}
  end
  flattener.root = flattener:visit(value)
  repeat
    local node = pop(flattener.queues.modules) or pop(flattener.queues.others)
    local deferred = not node and pop(flattener.queues.keyed)
    if node then
      node_types[node.kind].read(flattener, node, flattener.objects[node])
    elseif deferred then
      flattener:read_object_keys(deferred)
    end
  until not (node or deferred)
  flattener.arrays = storages.gather(flattener)
  return flattener
end
