-- Embedding and EmbeddingBag: lookup tables of vectors. Indices are data, so they count from 0.
local F = require "shears.nn.functional"
local arguments = require "shears.base.arguments"
local composite_helpers = require "shears.tensor.composite_helpers"
local errors = require "shears.base.errors"
local initializers = require "shears.nn.initializers"
local layer = require "shears.nn.layer"

local NUM_EMBEDDINGS, EMBEDDING_DIM = { "num_embeddings", "count" }, { "embedding_dim", "count" }
local PADDING_IDX, SPARSE = { "padding_idx", "integer?" }, { "sparse", "boolean", false }
local MAX_NORM, NORM_TYPE = { "max_norm", "positive?" }, { "norm_type", "number", 2 }
local SCALE_GRAD = { "scale_grad_by_freq", "boolean", false }
local PRINTED_FIELDS =
  { "=num_embeddings", "=embedding_dim", "mode?", "padding_idx?", "max_norm?", "scale_grad_by_freq?" }

---@param weight shears.Tensor
---@param padding_idx integer?
---@return shears.Tensor
local function init_weight(weight, padding_idx)
  initializers.normal_(weight)
  if padding_idx then
    weight[padding_idx + 1]:zero_()
  end
  return weight
end

---@param name string
---@param parameters shears.Parameter[]
---@return any
local function define_embedding(name, parameters)
  local class = layer.define(name, parameters, function(self, args)
    local rows, padding = args.num_embeddings, args.padding_idx
    if padding and (padding < -rows or padding >= rows) then
      errors.fail("%s: padding_idx: expected an index from %d to %d, got %d", name, -rows, rows - 1, padding)
    elseif args.sparse then
      errors.warn("%s: sparse = true has no effect: gradients are always dense, with the same values", name)
    end
    args.padding_idx = padding and padding % rows
    layer.add_parameter(self, "weight", { rows, args.embedding_dim })
  end)
  local parse = arguments.create_parser(
    name .. ".from_pretrained",
    { { "embeddings", "tensor" }, { "freeze", "boolean", true }, table.unpack(parameters, 3) }
  )

  ---Creates a layer with a copy of `embeddings`, which is frozen by default.
  ---@return shears.Module
  function class.from_pretrained(...)
    local args = parse(...)
    local embeddings, freeze = args.embeddings, args.freeze
    composite_helpers.check_rank(name .. ".from_pretrained", "embeddings", embeddings, 2, 2)
    args.embeddings, args.freeze = nil, nil
    local module = class(embeddings.shape[1], embeddings.shape[2], args)
    module.weight = embeddings:detach():float()
    module.weight.requires_grad = not freeze
    return module
  end

  function class:reset_parameters()
    layer.reset_tensor(self, "weight", init_weight, self.padding_idx)
  end

  function class:refresh_sizes()
    self.num_embeddings, self.embedding_dim = table.unpack(layer.get_shape(self, "weight"))
  end

  function class:extra_repr()
    return layer.format_fields(self, PRINTED_FIELDS)
  end

  return class
end

local EMBEDDING = { NUM_EMBEDDINGS, EMBEDDING_DIM, PADDING_IDX, MAX_NORM, NORM_TYPE, SCALE_GRAD, SPARSE }

---A lookup table of vectors, indexed from 0. Gradients are always dense, so `sparse = true` only warns.
local Embedding = define_embedding("Embedding", EMBEDDING)

---@param input shears.Tensor indices, of any shape
---@return shears.Tensor
function Embedding:forward(input)
  return F.embedding(
    input,
    self.weight,
    self.padding_idx,
    self.max_norm,
    self.norm_type,
    self.scale_grad_by_freq
  )
end

---Looks up bags of indices, and returns the sum, mean or maximum of each bag's vectors.
local EmbeddingBag = define_embedding("EmbeddingBag", {
  NUM_EMBEDDINGS,
  EMBEDDING_DIM,
  MAX_NORM,
  NORM_TYPE,
  SCALE_GRAD,
  { "mode", { "sum", "mean", "max" }, "mean" },
  SPARSE,
  { "include_last_offset", "boolean", false },
  PADDING_IDX,
})

local parse_bag_call = arguments.create_parser(
  "EmbeddingBag",
  { composite_helpers.INPUT, { "offsets", "tensor?" }, { "per_sample_weights", "tensor?" } }
)

---@param ... any input, offsets, per_sample_weights
---@return shears.Tensor
function EmbeddingBag:forward(...)
  local args = parse_bag_call(...)
  return F.embedding_bag(args.input, self.weight, args.offsets, {
    max_norm = self.max_norm,
    norm_type = self.norm_type,
    scale_grad_by_freq = self.scale_grad_by_freq,
    mode = self.mode,
    per_sample_weights = args.per_sample_weights,
    include_last_offset = self.include_last_offset,
    padding_idx = self.padding_idx,
  })
end

return { Embedding = Embedding, EmbeddingBag = EmbeddingBag }
