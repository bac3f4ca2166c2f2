-- Module calls: forward dispatch, hooks, and the call stack of each coroutine.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local errors = require "shears.base.errors"
local paths = require "shears.module.paths"
local tracer = require "shears.tensor.tracer"

local get_record, get_running_coroutine = core.get_record, coroutine.running
local guarded_methods = class.guarded_methods

local call_stack = {}

local WEAK_KEYS = { __mode = "k" }
local WEAK_LISTS = { pre_hooks = "weak_pre_hooks", hooks = "weak_hooks" }

local Stack = {}

function Stack:__close()
  self[#self] = nil
end

---@type table<thread, {forward_id: integer, cache_id: integer?, [integer]: shears.Module}>
local stacks = setmetatable({}, {
  __mode = "k",
  __index = function(stacks, thread)
    stacks[thread] = setmetatable({}, Stack)
    return stacks[thread]
  end,
})
local last_forward_id = 0

---Returns the id of the outermost running forward call. Outside a forward call, returns a new id each time.
---@return integer
function call_stack.get_forward_id()
  local stack = stacks[get_running_coroutine()]
  if stack[1] then
    return stack.forward_id
  end
  last_forward_id = last_forward_id + 1
  return last_forward_id
end

---Returns the id for which the result of a link that is not pure stays valid.
---@return integer
function call_stack.get_cache_id()
  return stacks[get_running_coroutine()].cache_id or call_stack.get_forward_id()
end

---Makes the running coroutine's calls share the results of links, until the result is closed.
---@return table
function call_stack.share_link_results()
  local stack = stacks[get_running_coroutine()]
  local previous_id = stack.cache_id
  local restorer = setmetatable({}, {
    __close = function()
      stack.cache_id = previous_id
    end,
  })
  stack.cache_id = call_stack.get_cache_id()
  return restorer
end

---Returns the number of running module calls.
---@return integer
function call_stack.get_depth()
  return #stacks[get_running_coroutine()]
end

---@return string
---@diagnostic disable-next-line: duplicate-set-field
function errors.get_context()
  local stack = stacks[get_running_coroutine()]
  local module = stack[#stack]
  local path = module and paths.get_path(module) or ""
  return path == "" and "" or (" (in the %s '%s')"):format(module.class_name, path)
end

---@param record shears.ModuleRecord
---@param list "weak_pre_hooks"|"weak_hooks"
---@param ... any
local function run_weak_hooks(record, list, ...)
  local hooks = record[list]
  if hooks then
    record[list] = next(hooks) and hooks
    for hook in pairs(hooks) do
      hook(...)
    end
  end
end

---@param module shears.Module
---@param record shears.ModuleRecord
---@param ... any
---@return any ...
local function run_with_hooks(module, record, ...)
  local inputs = { ... }
  local count = select("#", ...)
  for _, handle in ipairs(record.pre_hooks or {}) do
    local replacement = handle.hook(module, inputs)
    if replacement ~= nil then
      inputs = arguments.is_plain_table(replacement) and replacement or { replacement }
      count = inputs.n or #inputs
    end
  end
  run_weak_hooks(record, "weak_pre_hooks", module, inputs)
  local outputs = table.pack(module:forward(table.unpack(inputs, 1, count)))
  run_weak_hooks(record, "weak_hooks", module, inputs, table.unpack(outputs, 1, outputs.n))
  for _, handle in ipairs(record.hooks or {}) do
    local replacement = table.pack(handle.hook(module, inputs, table.unpack(outputs, 1, outputs.n)))
    outputs = replacement[1] ~= nil and replacement or outputs
  end
  return table.unpack(outputs, 1, outputs.n)
end

---Runs the hooks and the forward of `module`, with it on the running coroutine's stack.
---@param module shears.Module
---@param ... any
---@return any ...
local function run_forward(module, ...)
  local stack = stacks[get_running_coroutine()]
  local depth = #stack + 1
  if depth == 1 then
    last_forward_id = last_forward_id + 1
    stack.forward_id = last_forward_id
  else
    paths.check_depth(module, depth)
  end
  stack[depth] = module
  local _ <close> = stack
  local record = get_record(module)
  if record.pre_hooks or record.hooks or record.weak_pre_hooks or record.weak_hooks then
    return run_with_hooks(module, record, ...)
  end
  local forward = module.forward
  return (guarded_methods[forward] or forward)(module, ...) -- the guard only detects a call without a colon
end

---Implements `module(...)`.
---@param module shears.Module
---@param ... any
---@return any ...
function call_stack.call(module, ...)
  local recorder = tracer.get_recorder()
  if recorder and recorder.record_module_call then
    return recorder:record_module_call(module, run_forward, ...)
  end
  return run_forward(module, ...)
end

---A registered hook. In a `<close>` variable, it is removed when the block exits.
---@class shears.HookHandle: shears.Object
---@field module shears.Module Internal
---@field list "pre_hooks"|"hooks" Internal
---@field hook function Internal
local HookHandle = class.Object:extend "HookHandle"
call_stack.HookHandle = HookHandle

---Whether `hook` only collects statistics for its owner, which its class declares with `is_weak_hook`. A module
---refers to such a hook weakly: it is not saved or copied with the module, and is collected with its owner.
---@param hook any
---@return boolean
local function is_weak(hook)
  local meta = getmetatable(hook)
  return type(meta) == "table" and rawget(meta, "is_weak_hook") == true
end

---@param handle shears.HookHandle
local function add_weak_hook(handle)
  local record, list = get_record(handle.module), WEAK_LISTS[handle.list]
  record[list] = record[list] or setmetatable({}, WEAK_KEYS)
  record[list][handle.hook] = true
end

---Hook arrays are replaced, never modified, so that a hook can remove itself while it runs.
---@param module shears.Module
---@param list "pre_hooks"|"hooks"
---@param hook function
function HookHandle:init(module, list, hook)
  self.module, self.list, self.hook = module, list, hook
  if is_weak(hook) then
    return add_weak_hook(self)
  end
  local record = get_record(module)
  local handles = { table.unpack(record[list] or {}) }
  handles[#handles + 1] = self
  record[list] = handles
  core.touch_module(module)
end

---Removes the hook from its module. A second call has no effect.
function HookHandle:remove()
  local record, handles = get_record(self.module), {}
  for _, handle in ipairs(record[self.list] or {}) do
    if handle ~= self then
      handles[#handles + 1] = handle
    end
  end
  record[self.list] = handles[1] and handles
  local weak_hooks = record[WEAK_LISTS[self.list]]
  if weak_hooks then
    weak_hooks[self.hook] = nil
  end
  core.touch_module(self.module)
end

---Registers the weak hook of a handle that was copied or loaded. Other values are ignored.
---@param handle any
function call_stack.restore_weak_hook(handle)
  local is_handle = getmetatable(handle) == HookHandle
  if
    is_handle
    and is_weak(handle.hook)
    and arguments.is_module(handle.module)
    and WEAK_LISTS[handle.list]
  then
    HookHandle.remove(handle) -- a checkpoint may list it among the module's own hooks
    add_weak_hook(handle)
  end
end

HookHandle.__close = HookHandle.remove

return call_stack
