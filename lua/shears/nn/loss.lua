-- Losses as modules. Their tensor arguments are buffers, as in PyTorch.
local F = require "shears.nn.functional"
local layer = require "shears.nn.layer"

local REDUCTION = { "reduction", { "none", "mean", "sum" }, "mean" }
local WEIGHT, IGNORE_INDEX = { "weight", "tensor?" }, { "ignore_index", "integer", -100 }
local LABEL_SMOOTHING, POS_WEIGHT = { "label_smoothing", "fraction", 0 }, { "pos_weight", "tensor?" }
local KL_REDUCTION = { "reduction", { "none", "mean", "sum", "batchmean" }, "mean" }

local M = {}

---@param name string
---@param compute function takes the settings after the input and the target, in this order
---@param ... shears.Parameter
local function define_loss(name, compute, ...)
  local parameters = { ... }
  local class = layer.define(name, parameters, function(self, args)
    for _, parameter in ipairs(parameters) do
      local key = parameter[1]
      if parameter[2] == "tensor?" then
        self:register_buffer(key, args[key])
        args[key] = nil
      end
    end
  end)

  function class:forward(input, target)
    local settings = {}
    for i, parameter in ipairs(parameters) do
      settings[i] = self[parameter[1]]
    end
    return compute(input, target, table.unpack(settings, 1, #parameters))
  end

  M[name] = class
end

---Cross-entropy between logits, with classes along dimension 2, and labels or probabilities.
define_loss("CrossEntropyLoss", F.cross_entropy, WEIGHT, IGNORE_INDEX, REDUCTION, LABEL_SMOOTHING)
---The negative log-likelihood of each label, from log-probabilities.
define_loss("NLLLoss", F.nll_loss, WEIGHT, IGNORE_INDEX, REDUCTION)
---The squared difference.
define_loss("MSELoss", F.mse_loss, REDUCTION)
---The absolute difference.
define_loss("L1Loss", F.l1_loss, REDUCTION)
---The absolute difference, made quadratic below `beta`.
define_loss("SmoothL1Loss", F.smooth_l1_loss, REDUCTION, { "beta", "nonnegative", 1 })
---Half the squared difference up to `delta`, and linear above it.
define_loss("HuberLoss", F.huber_loss, REDUCTION, { "delta", "positive", 1 })
---Binary cross-entropy of probabilities.
define_loss("BCELoss", F.binary_cross_entropy, WEIGHT, REDUCTION)
---Binary cross-entropy of logits.
define_loss("BCEWithLogitsLoss", F.binary_cross_entropy_with_logits, WEIGHT, REDUCTION, POS_WEIGHT)
---The Kullback-Leibler divergence of a target distribution from log-probabilities.
define_loss("KLDivLoss", F.kl_div, KL_REDUCTION, { "log_target", "boolean", false })

---The cosine of the angle between two tensors along `dim`.
local CosineSimilarity =
  layer.define("CosineSimilarity", { { "dim", "position", 2 }, { "eps", "nonnegative", 1e-8 } })
M.CosineSimilarity = CosineSimilarity

---@param x1 shears.Tensor
---@param x2 shears.Tensor
---@return shears.Tensor
function CosineSimilarity:forward(x1, x2)
  return F.cosine_similarity(x1, x2, self.dim, self.eps)
end

return M
