-- The ONNX file format. Import and export are implemented in shears/onnx/.
local arguments = require "shears.base.arguments"
local core = require "shears.core"

---@type shears.Format
return {
  name = "ONNX",
  extensions = { ".onnx" },
  -- Protobuf has no magic number: match a small ir_version, followed by the tag of another ModelProto field.
  matches = function(head)
    return head:find "^\8[\1-\31][\18\26\34\40\50\58\66\114]" ~= nil
  end,
  load_options = { { "outputs", "array?" } },
  load = function(file, path, options)
    for _, name in ipairs(options.outputs or {}) do
      arguments.check(path .. ": outputs", name, "string")
    end
    local model, data_paths = require "shears.onnx.import"(core.read_bytes(file), path, options.outputs)
    return model, model.onnx_interface.metadata, nil, data_paths
  end,
  save_options = {
    { "example", "tensor|array?" },
    { "input_names", "array?" },
    { "output_names", "array?" },
    { "batch_dims", "position|boolean|table?" },
    { "metadata", "table?" },
  },
  save = function(model, path, options)
    core.write_bytes(path, require "shears.onnx.export"(model, path, options))
  end,
}
