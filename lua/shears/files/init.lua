-- `sh.load` and `sh.save`. Each format is a module in this directory and an entry of FORMATS.
local archives = require "shears.files.archive"
local arguments = require "shears.base.arguments"
local arrays = require "shears.base.arrays"
local core = require "shears.core"
local errors = require "shears.base.errors"
local tensor_sources = require "shears.files.torch.tensor_sources"
local tensors = require "shears.files.tensors"
local try = require "shears.base.try"
local unknown_format = require "shears.files.unknown_format"

local files = {}

---Internal: the total size of the files that `read` has opened.
files.bytes_read = 0

--- Internal. A format is read through `matches` and `load`, or, if it is a zip archive,
--- through `contains` and `unpack`.
---@class shears.Format
---@field name string
---@field matches (fun(head: string): boolean)? whether a file that starts with these bytes is of this format
---@field load (fun(file: userdata, path: string, options: table): any, table?, shears.Format?, string[]?, table[]?)?
--- returns the value, its metadata, a more specific format if one applies, the other files that it read, and
--- what its functions captured
---@field contains (fun(archive: shears.Archive): boolean)?
---@field unpack (fun(archive: shears.Archive): any)?
---@field unpack_module (fun(archive: shears.Archive): shears.Module)? replaces `unpack` under the option `module`
---@field load_options shears.Parameter[]? the options of `load`, in addition to LOAD_OPTIONS
---@field extensions string[]? the extensions that select this format in `save`
---@field save fun(value: any, path: string, options: table)?
---@field save_copy fun(value: any, path: string, file: userdata, template_path: string, archive: shears.Archive?)?
--- saves `value` as a copy of the open template `file`
---@field save_options shears.Parameter[]? the options of `save`

---The first match wins, so the formats with the weakest signatures come last.
---@type shears.Format[]
local FORMATS = {
  (require "shears.files.checkpoint"),
  (require "shears.files.npy"),
  (require "shears.files.npz"),
  (require "shears.files.torch.script"),
  (require "shears.files.torch.exported"),
  (require "shears.files.torch"),
  (require "shears.files.torch.legacy"),
  (require "shears.files.sb3"),
  (require "shears.files.plan"),
  (require "shears.files.safetensors"),
  (require "shears.files.shards"),
  (require "shears.files.idx"),
  (require "shears.files.onnx"),
  (require "shears.files.csv"),
}

local FORMAT_NAMES = "ONNX, a PyTorch file, safetensors, npy, npz, IDX, CSV, a checkpoint or a plan"
local LOAD_OPTIONS =
  { { "metadata", "boolean", false }, { "code", "boolean", true }, { "module", "boolean", false } }
local GZIP_MAGIC = "\x1F\x8B\x08"
local MAX_GZIP_LAYERS = 2 -- a web server sometimes compresses a .gz file again

---@param predicate "matches"|"contains"
---@param content string|shears.Archive
---@return shears.Format?
local function match_format(predicate, content)
  for _, format in ipairs(FORMATS) do
    if format[predicate] and format[predicate](content) then
      return format
    end
  end
end

---@param file userdata
---@param path string
---@return shears.Format
---@return shears.Archive?
local function detect_format(file, path)
  local head = core.read_bytes(file, 0, unknown_format.HEAD_SIZE)
  for _ = 1, MAX_GZIP_LAYERS do
    if head:sub(1, #GZIP_MAGIC) == GZIP_MAGIC and not match_format("matches", head) then
      core.gunzip(file)
      head = core.read_bytes(file, 0, unknown_format.HEAD_SIZE)
    end
  end
  local archive = archives.matches(head) and archives.open(file, path) or nil
  local format = match_format(archive and "contains" or "matches", archive or head)
  if not format then
    local content = archive and unknown_format.describe_archive(archive.names)
      or unknown_format.describe(head)
    errors.fail("%s: expected %s, got %s", path, FORMAT_NAMES, content)
  end
  ---@cast format shears.Format
  return format, archive
end

---@param format shears.Format
---@param path string
---@param options any
---@return table
local function check_load_options(format, path, options)
  for _, other in ipairs(FORMATS) do
    for _, parameter in ipairs(other.load_options or {}) do
      if other ~= format and type(options) == "table" and options[parameter[1]] ~= nil then
        local message = "%s: the option %s is for %s, and this file is %s"
        errors.fail(message, path, parameter[1], other.name, format.name)
      end
    end
  end
  local parameters = { table.unpack(format.load_options or {}) }
  return arguments.parse_options(path, options, arrays.extend(parameters, LOAD_OPTIONS))
end

---Internal.
---@class shears.FileInfo
---@field format shears.Format
---@field metadata table strings by key, or the names of a table's columns
---@field size integer of the first file in bytes, before decompression
---@field paths string[] every file that was read: the path as given, then those of its external data
---@field captures shears.Capture[]? of a checkpoint

---Like `load`, but also returns the file's format, metadata, size and paths.
---@param path string
---@param options table?
---@param readers table<string, function>? replacements for `load` or `unpack`, by the format's name
---@return any value
---@return shears.FileInfo
function files.read(path, options, readers)
  local file <close> = core.open_file(path)
  local size = core.get_file_size(file)
  files.bytes_read = files.bytes_read + size
  local format, archive = detect_format(file, path)
  options = check_load_options(format, path, options)
  local unpack = options.module and format.unpack_module or format.unpack
  local read = assert(readers and readers[format.name] or archive and unpack or format.load)
  if archive then
    return read(archive), { format = format, metadata = {}, size = size, paths = { path } }
  end
  local value, metadata, subformat, other_paths, captures = read(file, path, options)
  local paths = arrays.extend({ path }, other_paths or {})
  return value,
    {
      format = subformat or format,
      metadata = metadata or {},
      size = size,
      paths = paths,
      captures = captures,
    }
end

---@class shears.LoadOptions
---@field metadata boolean? also return the file's metadata, or a CSV file's column names; false by default
---@field code boolean? false rejects a checkpoint that contains Lua source; true by default
---@field module boolean? return a module with its forward, also for TorchScript, .pt2 and Stable-Baselines3; any
--- file without one is an error
---@field outputs string[]? ONNX: keep only these values, which may be intermediate, and their dependencies
---@field dtype "float32"|"float64"|"int64"|nil CSV: the type; by default float32, or float64 for large values
---@field columns (string|integer)[]? CSV: the columns to keep, by name or position; all by default
---@field header boolean? CSV: whether the first row names the columns; detected by default
---@field skip integer? CSV: the number of leading lines to skip; 0 by default
---@field separator string? CSV: a comma, semicolon, tab, bar, colon or space; detected by default
---@field decimal string? CSV: the decimal mark, "." or ","; detected by default

---Reads a file, decompressing gzip and detecting the format from the content. Returns a module for ONNX, the
---saved value for a checkpoint, a plan for a plan file, a table of tensors for safetensors, npz and PyTorch
---files, and a tensor for npy, IDX and CSV.
---@param path string
---@param options shears.LoadOptions? an option of another format is an error
---@return any value
---@return table? metadata
function files.load(path, options)
  arguments.check("load: path", path, "string")
  local value, info = files.read(path, options)
  if options and options.module and not arguments.is_module(value) then
    errors.fail("%s: expected a model with a forward, but this %s file has none", path, info.format.name)
  elseif options and options.metadata then
    return value, info.metadata
  end
  return value
end

---Returns the format that `save` writes for the extension of `path`.
---@param path string
---@return shears.Format?
---@return string[] extensions all supported extensions, if none matches
function files.find_save_format(path)
  local extension = path:lower():match "%.[^./]*$"
  local extensions = {}
  for _, format in ipairs(FORMATS) do
    for _, candidate in ipairs(format.extensions or {}) do
      if candidate == extension then
        return format, extensions
      end
      extensions[#extensions + 1] = candidate
    end
  end
  return nil, extensions
end

---@class shears.SaveOptions
---@field metadata table<string, string>? checkpoint, safetensors and ONNX: strings to store in the file
---@field example shears.Tensor|shears.Tensor[]|nil ONNX: the arguments of `forward`; required, unless the
--- model came from ONNX
---@field input_names string[]? ONNX: one per tensor; the imported file's, or "input1" and so on, by default
---@field output_names string[]? ONNX: like `input_names`, for the outputs
---@field batch_dims integer|false|table<string, integer|false>|nil ONNX: the dynamic dimension of every
--- input, false for none, or either by name; the imported file's, or 1, by default
---@field template string? PyTorch: the path of the file that `value` was loaded from. It is copied, with only
--- the changed tensors replaced, which preserves every Python object in it
---@field compress boolean? npz: deflate the members; false by default
---@field header string[]? CSV: the column names, written as the first row

---PyTorch's quantized tensors are loaded as float32, and only a template restores their type.
---@param value any
---@param path string that it was written to
local function warn_of_dequantized(value, path)
  if not tensor_sources.has_dequantized() then
    return
  end
  local is_flattened, leaves = try(tensors.flatten, value, path)
  for _, leaf in ipairs(is_flattened and leaves or {}) do
    if (tensor_sources.get(leaf.value) or {}).levels then
      local message = "%s: %s and any other quantized tensors of PyTorch are written as float32; "
        .. "the option template of sh.save preserves them"
      return errors.warn(message, path, leaf.name == "" and "the tensor" or leaf.name)
    end
  end
end

---Writes `value` in the format that the extension of `path` selects: any value as .shears, a module as .onnx,
---a plan as .plan, a module or a table of tensors as .safetensors, .pt, .pth or .npz, and a tensor as .npy,
---.csv or .tsv. The file is replaced atomically.
---@param value any
---@param path string
---@param options shears.SaveOptions? an option of another format is an error
function files.save(value, path, options)
  arguments.check("save: path", path, "string")
  local format, extensions = files.find_save_format(path)
  if not format then
    return errors.fail("%s: expected a path that ends in one of %s", path, table.concat(extensions, ", "))
  end
  options = arguments.parse_options(path, options, format.save_options or {})
  if not options.template then
    format.save(value, path, options)
    warn_of_dequantized(value, path)
    return
  end
  local file <close> = core.open_file(options.template)
  local template_format, archive = detect_format(file, options.template)
  if not template_format.save_copy then
    errors.fail(
      "%s: expected a file of torch.save as the template, got %s",
      options.template,
      template_format.name
    )
  end
  template_format.save_copy(value, path, file, options.template, archive)
end

return files
