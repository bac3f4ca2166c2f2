-- Gradient mode, backward passes and custom gradients.
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local core = require "shears.core"
local coroutine_scopes = require "shears.base.coroutine_scopes"
local errors = require "shears.base.errors"
local tracer = require "shears.tensor.tracer"

local autograd = {}

-- Closing `restorers[enabled]` sets the gradient mode to `enabled`.
local restorers = {}
for _, enabled in ipairs { true, false } do
  restorers[enabled] = setmetatable({}, {
    __close = function()
      core.set_grad_enabled(enabled)
    end,
  })
end

---The outermost gradient scope of a coroutine. It holds the mode of whichever side is not running.
local CoroutineMode = {}
CoroutineMode.__index = CoroutineMode

function CoroutineMode:swap()
  self.enabled = core.set_grad_enabled(self.enabled)
end

function CoroutineMode:__close()
  coroutine_scopes.remove(self)
  core.set_grad_enabled(self.enabled)
end

---@param scopes shears.CoroutineScope[]
---@return boolean
local function has_grad_mode(scopes)
  for _, scope in ipairs(scopes) do
    if getmetatable(scope) == CoroutineMode then
      return true
    end
  end
  return false
end

---@param enabled boolean
---@return table restorer
local function enter_grad_mode(enabled)
  local scopes = coroutine_scopes.get_open()
  if not scopes or has_grad_mode(scopes) then
    return restorers[core.set_grad_enabled(enabled)]
  end
  local mode = setmetatable({ enabled = enabled }, CoroutineMode)
  coroutine_scopes.add(mode)
  mode:swap()
  return mode
end

---Enables or disables gradient recording: during a call of `body`, whose results it returns; or without
---`body`, until the returned value is closed. The mode belongs to the running coroutine.
---@param enabled boolean
---@param body (function|shears.Module)?
---@param ... any passed to `body`
---@return any ...
function autograd.set_grad_enabled(enabled, body, ...)
  arguments.check("set_grad_enabled: enabled", enabled, "boolean")
  if body == nil then
    return enter_grad_mode(enabled)
  end
  arguments.check(enabled and "enable_grad: body" or "no_grad: body", body, "function")
  local _ <close> = enter_grad_mode(enabled)
  return body(...)
end

---Records no gradients: `sh.no_grad(function() ... end)`, or `local _ <close> = sh.no_grad()`.
---@param body (function|shears.Module)?
---@param ... any
---@return any ...
function autograd.no_grad(body, ...)
  return autograd.set_grad_enabled(false, body, ...)
end

---Records gradients again inside `no_grad`.
---@param body function?
---@param ... any
---@return any ...
function autograd.enable_grad(body, ...)
  return autograd.set_grad_enabled(true, body, ...)
end

---Whether operators record gradients now.
---@type fun(): boolean
autograd.is_grad_enabled = core.is_grad_enabled

---@param value any a tensor, an array of them, or nil
---@return table
local function to_array(value)
  return type(value) == "table" and value or { value }
end

---@param error_prefix string
---@param args {retain_graph: boolean, create_graph: boolean}
---@return any pass
local function begin_pass(error_prefix, args)
  if args.create_graph then
    errors.fail("%s: create_graph: expected false, since there are no higher-order gradients", error_prefix)
  end
  return core.begin_backward(args.retain_graph)
end

---@param pass any
---@param roots shears.Tensor|shears.Tensor[]
---@param grads (shears.Tensor|shears.Tensor[])?
local function run_pass(pass, roots, grads)
  for i, root in ipairs(to_array(roots)) do
    pass:seed(root, to_array(grads)[i])
  end
  repeat
  until not pass:step()
end

local parse_backward = arguments.create_parser("backward", {
  { "tensors", "tensor|array" },
  { "grad_tensors", "tensor|array?" },
  { "retain_graph", "boolean", false },
  { "create_graph", "boolean", false },
})

---Adds the gradients of `tensors` to the `grad` of each leaf they depend on. `create_graph` must be false.
---@param ... any tensors, grad_tensors, retain_graph, create_graph
function autograd.backward(...)
  local args = parse_backward(...)
  local pass <close> = begin_pass("backward", args)
  run_pass(pass, args.tensors, args.grad_tensors)
  pass:finish()
end

local parse_grad = arguments.create_parser("grad", {
  { "outputs", "tensor|array" },
  { "inputs", "tensor|array" },
  { "grad_outputs", "tensor|array?" },
  { "retain_graph", "boolean", false },
  { "create_graph", "boolean", false },
  { "allow_unused", "boolean", false },
})

---The gradients of `outputs` with respect to each of `inputs`. No `grad` field is modified. With
---`allow_unused`, an input that the outputs do not depend on gets zeros.
---@param ... any outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused
---@return shears.Tensor[]
function autograd.grad(...)
  local args = parse_grad(...)
  local inputs = to_array(args.inputs)
  local pass <close> = begin_pass("grad", args)
  for _, input in ipairs(inputs) do
    pass:watch(input)
  end
  run_pass(pass, args.outputs, args.grad_outputs)
  local grads = {}
  for i, input in ipairs(inputs) do
    grads[i] = pass:get_grad(input)
    if not grads[i] and not args.allow_unused then
      errors.fail("grad: the outputs do not depend on input %d (allow_unused returns zeros)", i)
    end
    grads[i] = grads[i] or core.ops.full(input.shape, 0)
  end
  return grads
end

---The context that a custom function's `forward` passes to its `backward`. Any field may be set on it.
---@class shears.FunctionContext: shears.Object
---@field saved_tensors shears.Tensor[] the arguments of `save_for_backward`
---@field needs_input_grad boolean[] for each argument, whether its gradient is required
---@field saved_versions integer[] Internal
local FunctionContext = class.Object:extend "FunctionContext"

---Stores tensors as `saved_tensors`. The backward pass raises an error if one has been overwritten.
---@param ... shears.Tensor
function FunctionContext:save_for_backward(...)
  self.saved_tensors, self.saved_versions = { ... }, {}
  for i = 1, select("#", ...) do
    local tensor = arguments.check("save_for_backward", self.saved_tensors[i], "tensor")
    self.saved_versions[i] = core.get_version(tensor)
  end
end

---The base of functions with a custom gradient. A subclass defines `forward(ctx, ...)` and `backward(ctx,
---...)`, which returns a gradient or nil per argument, and is called as `Subclass.apply(...)`.
---@class shears.Function: shears.Object
---@field forward fun(ctx: shears.FunctionContext, ...: any): ... computes the results, with no gradients recorded
---@field backward fun(ctx: shears.FunctionContext, ...: shears.Tensor?): ... gets a gradient per result
---@field apply fun(...: any): ... runs `forward`, and records `backward` as its gradient
local Function = class.Object:extend "Function"
autograd.Function = Function

---@param definition shears.Function
---@param context shears.FunctionContext
---@return function
local function create_backward(definition, context)
  return function(...)
    for i, tensor in ipairs(context.saved_tensors) do
      if core.get_version(tensor) ~= context.saved_versions[i] then
        errors.fail("backward: %s needs its saved tensor %d, which was overwritten", definition.class_name, i)
      end
    end
    return definition.backward(context, ...)
  end
end

---Runs a custom function, and records its gradient.
---@param definition shears.Function
---@param ... any
---@return any ...
function autograd.apply(definition, ...)
  arguments.check(definition.class_name .. ".forward", definition.forward, "function")
  arguments.check(definition.class_name .. ".backward", definition.backward, "function")
  local values = table.pack(...)
  local context = FunctionContext()
  context.saved_tensors, context.needs_input_grad = {}, {}
  for i = 1, values.n do
    context.needs_input_grad[i] = core.is_tensor(values[i]) and values[i].requires_grad
  end

  -- The results are new aliases, so that a saved result does not keep its own history alive.
  local results = table.pack(autograd.no_grad(definition.forward, context, ...))
  for i = 1, results.n do
    results[i] = core.is_tensor(results[i]) and results[i]:detach() or results[i]
    values[values.n + i] = results[i]
  end
  local backward = create_backward(definition, context)
  core.record_custom(backward, values.n, table.unpack(values, 1, values.n + results.n))
  return table.unpack(results, 1, results.n)
end

-- `Subclass.apply` is an object, not a closure, so that it can be saved with its class.
local Applier = class.Object:extend "apply"

---@param ... any
---@return any ...
function Applier:__call(first, ...)
  if rawequal(first, self.definition) then
    return self(...)
  end
  return tracer.call(self, function(...)
    return autograd.apply(self.definition, ...)
  end, first, ...)
end

---@return string
function Applier:__tostring()
  return self.definition.class_name .. ".apply"
end

---@param name string
---@return any
function Function:extend(name)
  local definition = class.Object.extend(self, name)
  definition.apply = Applier()
  definition.apply.definition = definition
  return definition
end

return autograd
