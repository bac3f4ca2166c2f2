-- Cases for the operators of sh.nn.
local sh = require "shears"

return function(make)
  local floats, positive, unit, indices = make.floats, make.positive, make.unit, make.indices
  local unreduced = { reduction = "none" }
  return {
    softmax = { { floats(3, 4), -1 }, { floats(2, 3, 2), 2 }, { floats(), 1 }, { floats(2, 0), 2 } },
    log_softmax = { { floats(3, 4), -1 }, { floats(2, 3, 2), 2 }, { floats(0, 3), 2 } },

    nll_loss = {
      { floats(4, 3), indices(3, 4) },
      { floats(2, 3, 2), indices(3, 2, 2), positive(3), 1, "none", constant = { 3 } },
    },
    cross_entropy = {
      { floats(4, 3), indices(3, 4) },
      { floats(3), indices(3) },
      { floats(2, 3, 4), indices(3, 2, 4), positive(3), 1, "sum", 0.2, constant = { 3 } },
      { floats(4, 3), unit(4, 3), positive(3), { label_smoothing = 0.1 }, constant = { 3 } },
      { floats(0, 3), indices(3, 0), unreduced },
    },
    mse_loss = { { floats(2, 3), positive(2, 3) }, { floats(3), positive(2, 3), unreduced } },
    l1_loss = { { -positive(2, 3), positive(2, 3) }, { floats(0), floats(0), "sum" } },
    smooth_l1_loss = { { floats(2, 3), unit(2, 3), { beta = 0.7 } } },
    huber_loss = { { floats(2, 3), unit(3), "none", 0.7 } },
    binary_cross_entropy = { { unit(2, 3), unit(2, 3), positive(3), constant = { 3 } } },
    binary_cross_entropy_with_logits = {
      { floats(2, 3), unit(2, 3) },
      { floats(2, 3), unit(2, 3), positive(2, 1), "none", positive(3), constant = { 3, 5 } },
    },
    kl_div = { { floats(2, 3), unit(2, 3), "batchmean" }, { floats(2, 3), -unit(2, 3), "none", true } },

    conv1d = {
      { floats(2, 2, 6), floats(3, 2, 3), floats(3) },
      { floats(2, 7), floats(4, 1, 2), { stride = 2, padding = { 3, 0 }, dilation = 2, groups = 2 } },
      { floats(0, 2, 6), floats(3, 2, 3), floats(3) },
      { floats(2, 0, 6), floats(3, 0, 3), floats(3) },
    },
    conv2d = {
      { floats(2, 2, 4, 5), floats(2, 2, 2, 3), floats(2), { stride = { 2, 1 }, padding = 1 } },
      { floats(1, 4, 3, 3), floats(2, 2, 2, 2), { groups = 2, padding = { 0, 1, 1, 0 } } },
    },
    conv3d = { { floats(1, 2, 3, 2, 3), floats(2, 2, 2, 1, 2), floats(2), { padding = { 1, 0, 0 } } } },
    conv_transpose1d = { { floats(2, 2, 3), floats(2, 3, 3), floats(3), 2, 1, 1 } },
    conv_transpose2d = { { floats(2, 3, 2), floats(2, 1, 2, 2), { groups = 2, dilation = 2 } } },
    conv_transpose3d = { { floats(1, 2, 2, 1, 2), floats(2, 2, 2, 2, 1), floats(2) } },

    max_pool1d = {
      { floats(2, 2, 7), 3, 2, 1, { ceil_mode = true, return_indices = true } },
      { floats(0, 2, 4), 2 },
    },
    max_pool2d = { { floats(2, 4, 5), 2, { stride = 1, dilation = { 1, 2 } } } },
    max_pool3d = { { floats(1, 2, 2, 3, 4), 2 } },
    avg_pool1d = { { floats(2, 2, 6), 3, 2, 1, true, false } },
    avg_pool2d = { { floats(2, 4, 5), { 2, 3 }, { padding = 1, ceil_mode = true } } },
    avg_pool3d = { { floats(1, 2, 2, 3, 4), 2, { divisor_override = 3 } } },
    adaptive_max_pool1d = { { floats(2, 7), 3, true } },
    adaptive_max_pool2d = { { floats(1, 2, 4, 5), { 3, 2 } } },
    adaptive_max_pool3d = { { floats(2, 2, 3, 3), 2 } },
    adaptive_avg_pool1d = { { floats(2, 3), 5 }, { floats(2, 3), 0 } },
    adaptive_avg_pool2d = { { floats(1, 2, 4, 5), { 3, 2 } } },
    adaptive_avg_pool3d = { { floats(2, 2, 3, 3), 1 } },

    batch_norm = {
      { floats(4, 3), { training = true } },
      { floats(2, 3, 4), floats(3), positive(3), floats(3), floats(3), true, constant = { 2, 3 } },
      { floats(2, 3, 2, 2), floats(3), positive(3), floats(3), floats(3), constant = { 2, 3 } },
      { floats(0, 3), floats(3), positive(3), floats(3), floats(3), true, constant = { 2, 3 } },
    },
    layer_norm = {
      { floats(3, 4), 4 },
      { floats(2, 2, 3), { 2, 3 }, floats(2, 3), floats(2, 3) },
      { floats(2, 0), 0 },
    },
    embedding = {
      { indices(4, 2, 3), floats(4, 2) },
      { indices(4), floats(4, 2) },
      { indices(4, 0), floats(4, 2) },
    },
    embedding_bag = {
      { indices(4, 2, 3), floats(4, 2) },
      { indices(4, 5), floats(4, 3), sh.tensor({ 0, 2, 2 }, "int64"), floats(5), { mode = "sum" } },
      {
        indices(4, 5),
        floats(4, 3),
        sh.tensor({ 0, 0, 4 }, "int64"),
        { mode = "max", include_last_offset = true },
      },
      { indices(4, 3, 3), floats(4, 2), { padding_idx = 1 } },
      { indices(4, 2, 0), floats(4, 2), { mode = "max" } },
    },
    dropout = { { floats(4, 5), 0.3 }, { floats(3), 0.3, false }, { floats(3), 1 } },
    pad = {
      { floats(2, 3), { 1, 2, -1, 1 }, "constant", 0.5 },
      { floats(2, 3, 4), { 3, 1, 0, 2 }, "reflect" },
      { floats(2, 3), { 4, -1 }, "replicate" },
      { floats(2, 3), { 3, 1, 1, 0 }, "circular" },
      { floats(2, 0), { 1, 1 } },
      { indices(5, 2, 3), { 1, 1 } },
    },
  }
end
