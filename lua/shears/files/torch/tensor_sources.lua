-- Records which loaded tensors stand for a storage of their PyTorch file, so that new values can be written back.
local tensor_sources = {}

---Empty for a view of a storage. For a dequantized tensor, how it was computed from such a view.
---@class shears.TensorSource
---@field levels shears.Tensor?
---@field scale shears.Tensor|number|nil
---@field zero_point shears.Tensor|number|nil

---@type table<shears.Tensor, shears.TensorSource>
local sources = setmetatable({}, { __mode = "k" })

---@param tensor shears.Tensor
---@param source shears.TensorSource
---@return shears.Tensor tensor
function tensor_sources.set(tensor, source)
  sources[tensor] = source
  return tensor
end

---@param tensor shears.Tensor
---@return shears.TensorSource?
function tensor_sources.get(tensor)
  return sources[tensor]
end

---Whether any dequantized tensor is in memory.
---@return boolean
function tensor_sources.has_dequantized()
  for _, source in pairs(sources) do
    if source.levels then
      return true
    end
  end
  return false
end

return tensor_sources
