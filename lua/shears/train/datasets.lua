-- `sh.datasets`: loaders of the local image and text data sets that the bundled recipes train on.
local arguments = require "shears.base.arguments"
local core = require "shears.core"
local errors = require "shears.base.errors"
local files = require "shears.files"
local try = require "shears.base.try"

local functions = require("shears.tensor").functions

local datasets = {}

local FASHION_MNIST_PATH = "/usr/share/datasets/fashion-mnist"
local FORTUNES_PATH = "/usr/share/games/fortunes/cookie"

---Calls `read(path)`. If the file cannot be opened, appends `hint` to the error message.
---@param read function
---@param path string
---@param hint string
---@return any
local function read_with_hint(read, path, hint)
  local ok, result = try(read, path)
  if not ok then
    error(type(result) == "string" and result:find "cannot open" and result .. "\n" .. hint or result, 0)
  end
  return result
end

---@param directory string
---@param name string
---@param rank integer
---@return shears.Tensor
local function read_idx(directory, name, rank)
  local path = ("%s/%s-idx%d-ubyte"):format(directory, name, rank)
  local is_uncompressed, file = try(core.open_file, path)
  local _ <close> = is_uncompressed and file or nil
  local hint = "Install Debian's package dataset-fashion-mnist, or pass a directory with the IDX files."
  local data = read_with_hint(files.load, is_uncompressed and path or path .. ".gz", hint)
  if not core.is_tensor(data) or #data.shape ~= rank then
    errors.raise_expected(path, rank == 3 and "a stack of images" or "one label per image", data)
  end
  return data
end

---Divides by 255 in chunks of rows, so that the engine can preempt the job between chunks.
---@param pixels shears.Tensor
---@return shears.Tensor
local function scale_pixels(pixels)
  local count, chunk_size = pixels.shape[1], 128
  local scaled = functions.empty(count, pixels.shape[2])
  for first = 1, count, chunk_size do
    local row_count = math.min(chunk_size, count - first + 1)
    scaled:narrow(1, first, row_count):copy_(pixels:narrow(1, first, row_count) / 255)
  end
  return scaled
end

---@param directory string
---@param split string
---@param limit integer?
---@return shears.Tensor[]
local function read_split(directory, split, limit)
  local images = read_idx(directory, split .. "-images", 3)
  local labels = read_idx(directory, split .. "-labels", 1)
  local count = images.shape[1]
  if labels.shape[1] ~= count then
    errors.fail("%s: expected %d %s labels, one per image, got %d", directory, count, split, labels.shape[1])
  end
  count = math.min(count, limit or count)
  return { scale_pixels(images:narrow(1, 1, count):flatten(2)), labels:narrow(1, 1, count):long() }
end

local parse_images = arguments.create_parser(
  "fashion_mnist",
  { { "folder", "string", FASHION_MNIST_PATH }, { "limit", "size?" } }
)

---Reads Fashion-MNIST, or any data set in its format. Each split is `{images, labels}`, with at most `limit`
---examples; an image is a row of values from 0 to 1.
---@return shears.Tensor[] train
---@return shears.Tensor[] test
function datasets.fashion_mnist(...)
  local args = parse_images(...)
  return read_split(args.folder, "train", args.limit), read_split(args.folder, "t10k", args.limit)
end

---Maps the distinct bytes of `text`, in ascending order, to tokens from 0.
---@param text string
---@return shears.Tensor tokens
---@return string alphabet
local function tokenize(text)
  local bytes, occurs = {}, {}
  for i = 1, #text do
    bytes[i] = text:byte(i)
    occurs[bytes[i]] = true
  end
  local alphabet, token_ids = "", {}
  for byte = 0, 255 do
    token_ids[byte + 1] = #alphabet
    alphabet = occurs[byte] and alphabet .. string.char(byte) or alphabet
  end
  return functions.tensor(token_ids, "int64"):index_select(1, functions.tensor(bytes, "int64")), alphabet
end

local parse_text = arguments.create_parser("characters", {
  { "path", "string", FORTUNES_PATH },
  { "length", "size", 64 },
  { "limit", "size?" },
})

---Splits the first `limit` bytes of a text file into windows of `length`. A split is `{tokens, next tokens}`,
---both of shape [windows, length]; the last tenth of the windows is the test split.
---@return shears.Tensor[] train
---@return shears.Tensor[] test
---@return string alphabet token `t` is `alphabet:sub(t + 1, t + 1)`
function datasets.characters(...)
  local args = parse_text(...)
  local hint = "Install Debian's package fortunes, or pass the path of a text file."
  local file <close> = read_with_hint(core.open_file, args.path, hint)
  local text, length = core.read_bytes(file, 0, args.limit), args.length
  local window_count = (#text - 1) // length
  if window_count < 2 then
    errors.fail("%s: expected text for two windows of %d characters, got %d bytes", args.path, length, #text)
  end
  local tokens, alphabet = tokenize(text)
  local inputs = tokens:narrow(1, 1, window_count * length):reshape(window_count, length)
  local targets = tokens:narrow(1, 2, window_count * length):reshape(window_count, length)
  local train_count = window_count - math.max(window_count // 10, 1)
  local function get_split(first, count)
    return { inputs:narrow(1, first, count), targets:narrow(1, first, count) }
  end
  return get_split(1, train_count), get_split(train_count + 1, window_count - train_count), alphabet
end

return datasets
