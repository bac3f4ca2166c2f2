-- TransformerEncoder and TransformerEncoderLayer.
local Dropout = require("shears.nn.dropout").Dropout
local F = require "shears.nn.functional"
local LayerNorm = require("shears.nn.layer_norm").LayerNorm
local Linear = require("shears.nn.linear").Linear
local Module = require "shears.module"
local ModuleList = require("shears.nn.containers.sequence").ModuleList
local MultiheadAttention = require("shears.nn.attention").MultiheadAttention
local arguments = require "shears.base.arguments"
local class = require "shears.base.class"
local fail = require("shears.base.errors").fail

---`TransformerEncoderLayer`: Self-attention and a feed-forward block, each with a residual connection and a
---LayerNorm.
local Layer = Module:extend "TransformerEncoderLayer"

local parse_layer = arguments.create_parser("TransformerEncoderLayer", {
  { "d_model", "size" },
  { "nhead", "size" },
  { "dim_feedforward", "size", 2048 },
  { "dropout", "fraction", 0.1 },
  { "activation", "string|function", "relu" },
  { "layer_norm_eps", "nonnegative", 1e-5 },
  { "batch_first", "boolean", false },
  { "norm_first", "boolean", false },
  { "bias", "boolean", true },
})

---@param ... any d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias
function Layer:init(...)
  local args = parse_layer(...)
  local width, bias, activation = args.d_model, args.bias, args.activation
  if width % args.nhead ~= 0 then
    fail("TransformerEncoderLayer: nhead: expected a divisor of d_model, %d, got %d", width, args.nhead)
  elseif type(activation) == "string" then
    activation = F[arguments.check("TransformerEncoderLayer: activation", activation, { "relu", "gelu" })]
  end
  self.self_attn =
    MultiheadAttention(width, args.nhead, args.dropout, bias, { batch_first = args.batch_first })
  self.linear1 = Linear(width, args.dim_feedforward, bias)
  self.dropout = Dropout(args.dropout)
  self.linear2 = Linear(args.dim_feedforward, width, bias)
  self.norm1 = LayerNorm(width, args.layer_norm_eps, { bias = bias })
  self.norm2 = LayerNorm(width, args.layer_norm_eps, { bias = bias })
  self.dropout1 = Dropout(args.dropout)
  self.dropout2 = Dropout(args.dropout)
  self.norm_first, self.activation = args.norm_first, activation
end

local SOURCE, PADDING_MASK = { "src", "tensor" }, { "src_key_padding_mask", "tensor?" }
local IS_CAUSAL = { "is_causal", "boolean", false }

local parse_layer_call = arguments.create_parser(
  "TransformerEncoderLayer",
  { SOURCE, { "src_mask", "tensor?" }, PADDING_MASK, IS_CAUSAL }
)

---@param ... any src, src_mask, src_key_padding_mask, is_causal
---@return shears.Tensor
function Layer:forward(...)
  local args = parse_layer_call(...)
  local function attend(x)
    x = self.self_attn(x, x, x, args.src_key_padding_mask, false, args.src_mask, true, args.is_causal)
    return self.dropout1(x)
  end
  local function feed_forward(x)
    return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))
  end

  local x = args.src
  if self.norm_first then
    x = x + attend(self.norm1(x))
    return x + feed_forward(self.norm2(x))
  end
  x = self.norm1(x + attend(x))
  return self.norm2(x + feed_forward(x))
end

---`TransformerEncoder`: A stack of copies of `encoder_layer`, with an optional final `norm`. The last two
---arguments select a fast path in PyTorch, and are ignored.
local Encoder = Module:extend "TransformerEncoder"

local parse_encoder = arguments.create_parser("TransformerEncoder", {
  { "encoder_layer", "module" },
  { "num_layers", "count" },
  { "norm", "module?" },
  { "enable_nested_tensor", "boolean?" },
  { "mask_check", "boolean?" },
})

---@param ... any encoder_layer, num_layers, norm, enable_nested_tensor, mask_check
function Encoder:init(...)
  local args = parse_encoder(...)
  self.layers = ModuleList()
  for _ = 1, args.num_layers do
    self.layers:append(class.deepcopy(args.encoder_layer))
  end
  self.num_layers, self.norm = args.num_layers, args.norm
end

local parse_encoder_call =
  arguments.create_parser("TransformerEncoder", { SOURCE, { "mask", "tensor?" }, PADDING_MASK, IS_CAUSAL })

---@param ... any src, mask, src_key_padding_mask, is_causal
---@return shears.Tensor
function Encoder:forward(...)
  local args = parse_encoder_call(...)
  local x = args.src
  for i = 1, #self.layers do
    x = self.layers[i](x, args.mask, args.src_key_padding_mask, args.is_causal)
  end
  return self.norm and self.norm(x) or x
end

return { TransformerEncoderLayer = Layer, TransformerEncoder = Encoder }
