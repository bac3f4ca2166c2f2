-- A prepared graph holds the operators of a MultiheadAttention, and never calls the module. This passes the
-- inputs of its projections to the hooks that collect statistics for a Pruner.
local InputStatisticsHook = require "shears.mask.input_statistics_hook"
local MultiheadAttention = require("shears.nn.attention").MultiheadAttention
local core = require "shears.core"
local run = require "shears.graph.run"

local attention_statistics = {}

---Returns the `step` of a frame, or nil if no inlined attention layer has such a hook.
---@param model shears.Module
---@param inlined_paths table<string, any> of the modules that were traced through
---@return (fun(node: shears.graph.Node, args: table, frame: shears.graph.Frame): any[])?
function attention_statistics.create_step(model, inlined_paths)
  local layers, inputs = {}, {}
  for path in pairs(inlined_paths) do
    local module = model:get_submodule(path)
    layers[path] = module:is_a(MultiheadAttention) and core.get_record(module).weak_hooks and module or nil
  end
  if not next(layers) then
    return nil
  end
  return function(node, args, frame)
    local layer = node.name == "linear" and node.scope and layers[node.scope.path]
    if layer then
      local is_packed = #args.weight == 3 * layer.num_heads * layer.head_dim -- query, key and value at once
      for _ = 1, is_packed and 3 or 1 do
        inputs[#inputs + 1] = args.input
      end
    end
    if layer and #inputs == 3 then
      for hook in pairs(core.get_record(layer).weak_hooks) do
        if getmetatable(hook) == InputStatisticsHook then
          hook(layer, inputs)
        end
      end
      inputs = {}
    end
    return run.node(node, args, frame)
  end
end

return attention_statistics
