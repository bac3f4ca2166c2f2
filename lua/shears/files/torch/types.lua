-- PyTorch's names for element types.
local types = {}

---Storage class names by element type.
types.STORAGE_CLASSES = {
  float32 = "torch.FloatStorage",
  float64 = "torch.DoubleStorage",
  float16 = "torch.HalfStorage",
  bfloat16 = "torch.BFloat16Storage",
  int64 = "torch.LongStorage",
  int32 = "torch.IntStorage",
  int16 = "torch.ShortStorage",
  int8 = "torch.CharStorage",
  uint8 = "torch.ByteStorage",
  bool = "torch.BoolStorage",
}

---Element types by the name of a storage class or dtype.
types.ELEMENT_TYPES = {
  ["torch.storage.UntypedStorage"] = "uint8",
  ["torch.UntypedStorage"] = "uint8",
  ["torch.QInt8Storage"] = "int8",
  ["torch.QUInt8Storage"] = "uint8",
  ["torch.QInt32Storage"] = "int32",
  ["torch.uint16"] = "uint16",
  ["torch.uint32"] = "uint32",
  ["torch.uint64"] = "uint64",
}
for element_type, class in pairs(types.STORAGE_CLASSES) do
  types.ELEMENT_TYPES[class], types.ELEMENT_TYPES[class:gsub("^torch", "torch.cuda")] =
    element_type, element_type
  types.ELEMENT_TYPES["torch." .. element_type] = element_type
end

---@param element_type string
---@return integer bytes in the file
function types.get_item_size(element_type)
  return (tonumber(element_type:match "%d+") or 8) // 8
end

return types
