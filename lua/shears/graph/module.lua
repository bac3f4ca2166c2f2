-- The module that `sh.trace` and ONNX import return: its forward is a graph.
local Graph = require "shears.graph.graph"
local Module = require "shears.module"
local class = require "shears.base.class"
local members = require "shears.module.members"

---Internal: appears to users as a plain module.
---@class shears.GraphModule: shears.Module
---@overload fun(graph: shears.Graph): shears.GraphModule
local GraphModule = Module:extend "GraphModule"

---@param graph shears.Graph
function GraphModule:init(graph)
  self.forward = graph
end

---Registers the slots and children of `source` under the same names, and copies its mode.
---@param source shears.Module
function GraphModule:share_members(source)
  for _, kind in ipairs { "slots", "children" } do
    for _, name in ipairs((members.list(source, kind))) do
      members.set(self, name, members.get(source, name))
    end
  end
  self.training, self.source_prunable_names = source.training, source:prunable_names()
  self.onnx_interface, self.default_ports = source.onnx_interface, source.default_ports
end

---@return string[]
function GraphModule:prunable_names()
  return self.source_prunable_names or {}
end

---@return string
function GraphModule:extra_repr()
  return class.is_instance(self.forward, Graph --[[@as any]]) and tostring(self.forward) or ""
end

return GraphModule
