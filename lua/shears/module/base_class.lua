-- The Module class without its methods. init.lua adds them, since they depend on subclasses of Module.
local class = require "shears.base.class"

---The part of a module's state that Lua owns. The core owns its slots and children.
---@class shears.ModuleRecord
---@field class table
---@field fields table<any, any> plain fields, including `training`
---@field nil_buffers table<string, {persistent: boolean}>? buffers that were registered as nil
---@field pre_hooks shears.HookHandle[]?
---@field hooks shears.HookHandle[]?
---@field weak_pre_hooks table<any, true>? hooks that only collect statistics, as weak keys
---@field weak_hooks table<any, true>?

---The base of layers, models and links. A class that extends it sets its members in `init`, and defines `forward`.
---@class shears.Module: shears.Object
---@field training boolean true until `eval` is called
---@field is_layer boolean? set on a class whose instances stay one node of a graph
---@field pure boolean? the result of `is_pure`, unless the class overrides it
---@field reset_parameters (fun(self: shears.Module))? reinitializes the weights, in a layer that has any
---@field refresh_sizes (fun(self: shears.Module))? updates fields such as `in_features` from the weights
---@field weight_layout (fun(self: shears.Module, key: string): table)? a weight's `output_dim` and `gates`, if not 1
---@field parametrizations table<string, shears.Chain>? the chain of each parametrized tensor
---@field [string] any parameters, buffers, children and plain fields
---@field [integer] shears.Module the children by index
---@operator len: integer
---@overload fun(...: any): any
local Module = class.Object:extend "Module"

return Module
