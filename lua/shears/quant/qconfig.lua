-- `sh.quant.qconfig`: the settings of the quantizers, for the whole model and for parts of it.
local FakeQuantize = require "shears.quant.fake_quantize"
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local errors = require "shears.base.errors"
local maps = require "shears.base.maps"
local patterns = require "shears.quant.patterns"
local target_selection = require "shears.mask.target_selection"
local try = require "shears.base.try"

---The arguments of a `FakeQuantize`, by name, or false to disable quantization.
---@alias shears.quant.Settings table<string, any>|false

---@class shears.quant.LayerConfig
---@field activation shears.quant.Settings? for the activations
---@field weight shears.quant.Settings? for the weights

---@class shears.quant.QConfigOptions
---@field activation shears.quant.Settings? changes to the backend's settings for activations
---@field weight shears.quant.Settings? changes to the backend's settings for weights
---@field overrides table? maps a module name glob, class or function to such changes, a qconfig or false
---@field patterns table<any, shears.quant.Pattern>? maps a class or a function to its pattern

---The result of `sh.quant.qconfig`.
---@class shears.quant.QConfig: shears.Object, shears.quant.LayerConfig
---@field activation shears.quant.Settings the settings for activations; calling it creates a quantizer
---@field weight shears.quant.Settings the settings for weights
---@field backend string "x86", "fbgemm" or "qnnpack"
---@field overrides table<any, shears.quant.LayerConfig> by glob, class or function
---@field patterns table<any, shears.quant.Pattern> by class or function
---@overload fun(...: any): shears.quant.QConfig
local QConfig = class.Object:extend "QConfig"

local Settings = FakeQuantize.Settings

local ROLES = { "activation", "weight" }

local BACKENDS = {
  qnnpack = { activation = {}, weight = { dtype = "qint8", qscheme = "per_tensor_symmetric" } },
  x86 = {
    activation = { reduce_range = true },
    weight = { dtype = "qint8", qscheme = "per_channel_symmetric" },
  },
}
BACKENDS.fbgemm = BACKENDS.x86

---Returns `base` updated with `changes`. An explicit `quant_min` or `quant_max` disables `reduce_range`, and
---an observer class determines whether `qscheme` is per tensor or per channel.
---@param base table<string, any>
---@param changes table<string, any>
---@return table<string, any>
local function merge_settings(base, changes)
  local settings = maps.merge({}, base)
  if changes.quant_min or changes.quant_max then
    settings.reduce_range = nil
  end
  if type(changes.observer) == "table" and settings.qscheme then
    local granularity = changes.observer.is_per_channel and "per_channel" or "per_tensor"
    settings.qscheme = settings.qscheme:gsub("^per_%l+", granularity)
  end
  return maps.merge(settings, changes)
end

---@param config shears.quant.LayerConfig
---@param override shears.quant.LayerConfig? a qconfig replaces `config`; other settings are merged into it
---@param backend string
---@return shears.quant.LayerConfig
local function apply_override(config, override, backend)
  if not override then
    return config
  end
  local result, is_qconfig = {}, class.is_instance(override, QConfig)
  for _, role in ipairs(ROLES) do
    if is_qconfig then
      result[role] = override[role] and merge_settings({}, override[role])
    elseif override[role] == nil then
      result[role] = config[role]
    else
      result[role] = override[role]
        and merge_settings(config[role] or BACKENDS[backend][role], override[role])
    end
  end
  return result
end

---Constructs each quantizer once, so that `sh.quant.qconfig` itself reports an invalid setting.
---@param config shears.quant.LayerConfig
local function check_settings(config)
  for _, role in ipairs(ROLES) do
    local quantizer = config[role] and FakeQuantize(config[role])
    if quantizer and role == "activation" and quantizer.activation_post_process.ch_axis then
      errors.fail "qconfig: activation: expected a per-tensor qscheme; only weights have a scale per channel"
    end
  end
end

---@param error_prefix string
---@param args table<string, any>
---@return shears.quant.LayerConfig
local function parse_config(error_prefix, args)
  local config = {}
  for _, role in ipairs(ROLES) do
    local settings = args[role]
    if settings and not (arguments.is_plain_table(settings) or class.is_instance(settings, Settings)) then
      errors.raise_expected(("%s: %s"):format(error_prefix, role), "a table of settings, or false", settings)
    end
    config[role] = settings and merge_settings({}, settings)
  end
  return config
end

---@param option string
---@param key any
---@return string error_prefix
local function check_key(option, key)
  local error_prefix, is_name = "qconfig: " .. option, type(key) == "string" and option == "overrides"
  if patterns.is_layer_class(key) then
    return ("%s: %s"):format(error_prefix, key.class_name)
  elseif
    not is_name and (type(key) == "userdata" or not try(arguments.check, error_prefix, key, "function"))
  then
    local name_hint = option == "overrides" and "a layer's name, " or ""
    errors.raise_expected(error_prefix, name_hint .. "a layer's class or a function as a key", key)
  end
  return is_name and ("%s: %s"):format(error_prefix, key) or error_prefix
end

local OVERRIDE_OPTIONS = { { "activation", "any?" }, { "weight", "any?" } }

local parse = arguments.create_parser("qconfig", {
  { "backend", maps.sorted_keys(BACKENDS), "x86" },
  { "activation", "any?" },
  { "weight", "any?" },
  { "overrides", "table?" },
  { "patterns", "table?" },
})

---@param ... any the backend, and options
function QConfig:init(...)
  local args = parse(...)
  local config = apply_override(BACKENDS[args.backend], parse_config("qconfig", args), args.backend)
  check_settings(config)
  self.backend, self.overrides, self.patterns = args.backend, {}, {}
  for _, role in ipairs(ROLES) do
    self[role] = config[role] and setmetatable(merge_settings({}, config[role]), Settings)
  end
  for key, override in pairs(args.overrides or {}) do
    local error_prefix = check_key("overrides", key)
    if not class.is_instance(override, QConfig) then
      override = override or { activation = false, weight = false }
      override = parse_config(error_prefix, arguments.parse_options(error_prefix, override, OVERRIDE_OPTIONS))
      check_settings(apply_override(config, override, self.backend))
    end
    self.overrides[key] = override
  end
  for key, pattern in pairs(args.patterns or {}) do
    self.patterns[key] = patterns.check(check_key("patterns", key), key, pattern)
  end
end

---Internal: whether `glob` matches the module at `path`. As for a Pruner, "head.*" also matches `head`.
---@param glob string
---@param path string
---@return boolean
function QConfig.matches_glob(glob, path)
  local pattern = target_selection.glob_to_pattern(glob)
  return path:find(pattern) ~= nil or (path .. "."):find(pattern) ~= nil
end

---Internal: returns the string keys of `overrides`, sorted by ascending count of literal characters.
---@return string[]
function QConfig:list_globs()
  local globs = maps.sorted_keys(self.overrides)
  table.sort(globs, function(a, b)
    local a_length, b_length = #a:gsub("[*?]", ""), #b:gsub("[*?]", "")
    return a_length < b_length or (a_length == b_length and a < b)
  end)
  return globs
end

---Internal: returns the settings for the module at `path`, or for a call of `callee` within it. Precedence:
---the function, then inner modules before outer ones, and for one module its name before its class.
---@param model shears.Module
---@param path string
---@param callee any? a key of `overrides`
---@return shears.quant.LayerConfig
function QConfig:resolve_settings(model, path, callee)
  local config, globs = apply_override({}, self, self.backend), self:list_globs()
  local prefixes = { "" }
  for end_index in path:gmatch "[^.]+()" do
    prefixes[#prefixes + 1] = path:sub(1, end_index - 1)
  end
  for _, prefix in ipairs(prefixes) do
    local ok, module = try(model.get_submodule, model, prefix) -- fails within the path of a link
    if ok then
      config = apply_override(config, patterns.find_inherited(self.overrides, module.class), self.backend)
    end
    for _, glob in ipairs(globs) do
      if QConfig.matches_glob(glob, prefix) then
        config = apply_override(config, self.overrides[glob], self.backend)
      end
    end
  end
  return apply_override(config, callee and self.overrides[callee], self.backend)
end

return QConfig
