-- `sh.parametrize`: the functions of torch.nn.utils.parametrize, on slots.
local arguments = require "shears.base.arguments"
local call_stack = require "shears.module.call_stack"
local chain = require "shears.module.chain"
local chain_view = require "shears.module.chain_view"
local core = require "shears.core"
local errors = require "shears.base.errors"
local parametrization_adapters = require "shears.module.parametrization_adapters"
local slots = require "shears.module.slots"

local parametrize = {}

---A function that computes a weight, or a module with such a `forward` and an optional `right_inverse`.
---@alias shears.Link shears.Module|(fun(original: shears.Tensor): shears.Tensor)

local parse_register = arguments.create_parser("register_parametrization", {
  { "module", "module" },
  { "tensor_name", "string" },
  { "parametrization", "module|function" },
  { "unsafe", "boolean", false },
  { "pure", "boolean?" },
})

---Appends a link to a tensor's chain, before any mask. A link is a function from the original, or from the
---result of the previous link, to a tensor of the same shape and type; or a module whose `forward` is such a
---function. A module may also have `right_inverse(weight)`, which returns the input for which `forward`
---produces that weight: a tensor or, for the first link, an array of tensors that become the arguments of
---`forward`. It runs without gradients, when the weight is assigned and when the link is registered. An
---`unsafe` link is not run at registration, and may change the shape and type. A `pure` link runs again only
---when its inputs, tensors, fields or mode change.
---@overload fun(module: shears.Module, tensor_name: string, parametrization: shears.Link, options: table?)
---@param ... any module, tensor_name, parametrization, unsafe, pure
---@return shears.Module module
function parametrize.register_parametrization(...)
  local link = select(3, ...) -- the parser would mistake a table of methods for named arguments
  if arguments.is_plain_table(link) and (link.forward or link.right_inverse) then
    errors.fail(
      "register_parametrization: parametrization: expected a function or a module, got a plain table: "
        .. "pass its forward alone, or an instance of a class from sh.nn.Module:extend"
    )
  end
  local args = parse_register(...)
  local slot = slots.find(args.module, args.tensor_name, "register_parametrization")
  link = args.parametrization
  if type(link) == "table" and rawget(link, "class") == link then
    local message = "%s: expected an instance of %s, got the class: call it first"
    errors.fail(message, slot:get_label(), link.class_name)
  elseif link == args.module then
    errors.fail("%s: a module cannot be a link of its own tensor", slot:get_label())
  end
  link = arguments.is_module(link) and link or parametrization_adapters.Function(link)

  -- The validation call runs in eval mode, so that it does not change the state of the link.
  local was_training = link.training
  local reserve <close> = core.reserve_memory()
  local ok, message = pcall(chain.append, slot, link:eval(), args.unsafe)
  reserve:open()
  if not ok then
    link:train(was_training)
    error(message, 0)
  end
  link:train(args.module.training)
  if args.pure ~= nil then
    link.pure = args.pure
  end
  return args.module
end

local parse_remove = arguments.create_parser("remove_parametrizations", {
  { "module", "module" },
  { "tensor_name", "string" },
  { "leave_parametrized", "boolean", true },
})

---Removes all the links of a tensor, and keeps its mask. With `leave_parametrized` the tensor keeps its
---value in evaluation mode; otherwise it reverts to its original.
---@param ... any module, tensor_name, leave_parametrized
---@return shears.Module module
function parametrize.remove_parametrizations(...)
  local args = parse_remove(...)
  local slot = slots.find(args.module, args.tensor_name, "remove_parametrizations")
  if not slot:has_links() then
    errors.fail("%s: is not parametrized", slot:get_label())
  end
  chain.clear(slot, args.leave_parametrized)
  return args.module
end

local parse_query =
  arguments.create_parser("is_parametrized", { { "module", "module" }, { "tensor_name", "string?" } })

---Whether this tensor has links or, without a name, whether any of the module's own tensors has.
---@param ... any module, tensor_name
---@return boolean
function parametrize.is_parametrized(...)
  local args = parse_query(...)
  local chains = chain_view.get_chains(args.module)
  return chains ~= nil and (args.tensor_name == nil or chains[args.tensor_name] ~= nil)
end

---Exposes each subclass tensor of a model as a chain over its plain leaves, `original0`, `original1` and so
---on. Outputs and parameter objects are unchanged.
---@param model shears.Module
---@return shears.Module model
function parametrize.unwrap_tensor_subclass_parameters(model)
  arguments.check("unwrap_tensor_subclass_parameters", model, "module")
  for _, entry in ipairs(slots.list(model)) do
    local first_link = entry.slot:get_links()[1]
    if first_link and first_link.is_hidden then
      first_link:expose()
    end
  end
  return model
end

---Runs each link once for all the calls and reads in a block, instead of once per call, so that a random link
---draws one sample. The block is a call of `body`, whose results it returns; or without `body`, it lasts until
---the returned value is closed. A link still runs again when its inputs, tensors, fields or mode change.
---@param body function?
---@return any ...
function parametrize.cached(body)
  if not arguments.check("cached: body", body, "function?") then
    return call_stack.share_link_results()
  end
  local _ <close> = call_stack.share_link_results()
  return assert(body)()
end

return parametrize
