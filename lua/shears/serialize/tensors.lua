-- The nodes of tensors. A leaf keeps `requires_grad`; a computed tensor loses its history.
local autograd = require "shears.tensor.autograd"
local core = require "shears.core"
local errors = require "shears.base.errors"
local replaced_parameters = require "shears.module.replaced_parameters"

---@param builder shears.Rebuilder
---@param node shears.ObjectNode
---@return shears.Tensor
local function create_view(builder, node)
  local array = builder.graph.arrays[node.array] or errors.fail("the array '%s' is missing", node.array)
  if not node.shape then
    return array
  end
  return core.view_storage(array, node.shape, node.strides or {}, node.offset or 0)
end

---@type shears.NodeType
local tensor = {
  fields = {
    array = "string",
    shape = "integer[]?",
    strides = "integer[]?",
    offset = "integer?",
    requires_grad = "boolean?",
    is_parameter = "boolean?",
    grad = "tensor?",
    retired = "string?",
    successors = "tensor[]?",
  },

  -- `storages.gather` collects the elements, after all views are known.
  read = function(flattener, node, object)
    local is_leaf = object.is_leaf and not core.is_read_only(object)
    node.requires_grad = is_leaf and object.requires_grad or nil
    node.is_parameter = core.is_parameter(object) or nil
    if is_leaf and not node.is_parameter then
      node.grad = flattener:visit(object.grad, node, "grad")
    end
    node.retired = replaced_parameters.get_name(object)
    if node.retired then
      node.successors = {}
      for index, successor in ipairs(replaced_parameters.get_replacements(object)) do
        node.successors[index] = flattener:visit(successor, node, { label = "successor" })
      end
    end
  end,

  create = create_view,

  fill = function(builder, node, object)
    local saved = create_view(builder, node)
    if core.get_layout(saved) ~= core.get_layout(object) then
      local _ <close> = autograd.no_grad()
      object:copy_(saved)
    end
    object.requires_grad = node.requires_grad or false
    object.grad = builder:get(node.grad)
    if node.is_parameter then
      core.mark_parameter(object)
    end
    if node.retired then
      replaced_parameters.mark({ object }, node.retired, builder:get_all(node.successors))
    end
  end,
}

return { tensor = tensor }
