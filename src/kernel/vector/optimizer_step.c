/* The fused optimizer step. Mask bits are expanded to floats one block at a time, which keeps the arithmetic
 * branch-free for any vector width. */
#include <string.h>

#include "kernel/optimizer_step.h"
#include "kernel/vector/vec.h"

constexpr int BLOCK_SIZE = 256;

static const float nibble_flags[16][4] = {
    {0, 0, 0, 0}, {1, 0, 0, 0}, {0, 1, 0, 0}, {1, 1, 0, 0}, {0, 0, 1, 0}, {1, 0, 1, 0},
    {0, 1, 1, 0}, {1, 1, 1, 0}, {0, 0, 0, 1}, {1, 0, 0, 1}, {0, 1, 0, 1}, {1, 1, 0, 1},
    {0, 0, 1, 1}, {1, 0, 1, 1}, {0, 1, 1, 1}, {1, 1, 1, 1},
};

static void expand_mask(const uint8_t *mask, size_t count, float flags[BLOCK_SIZE]) {
  for (size_t i = 0; i < count; i += 8) {
    memcpy(flags + i, nibble_flags[mask[i / 8] & 15], sizeof nibble_flags[0]);
    memcpy(flags + i + 4, nibble_flags[mask[i / 8] >> 4], sizeof nibble_flags[0]);
  }
}

SPECIALIZED vec load_lanes(const float *source, size_t lanes) {
  return lanes == VEC_LANES ? vec_load(source) : vec_load_first(source, lanes);
}

SPECIALIZED void store_lanes(float *target, vec value, size_t lanes) {
  if (lanes == VEC_LANES)
    vec_store(target, value);
  else
    vec_store_first(target, value, lanes);
}

/* Stores the masked moment, and returns the unmasked one. */
SPECIALIZED vec update_moment(float *moment, moving_average average, vec value, vec_mask lane_mask,
                              size_t lanes) {
  vec result = vec_fma(load_lanes(moment, lanes), vec_set(average.decay), value * average.gain);
  store_lanes(moment, vec_select(lane_mask, result, vec_set(0)), lanes);
  return result;
}

SPECIALIZED void update_lanes(optimizer_kind kind, const optimizer_rule *rule, const optimizer_arrays *arrays,
                              size_t i, const float *mask_flags, size_t lanes) {
  vec zero = vec_set(0);
  vec_mask lane_mask = vec_less(zero, load_lanes(mask_flags, lanes));
  vec weight = load_lanes(arrays->weights + i, lanes);
  vec gradient = load_lanes(arrays->gradients + i, lanes) * rule->sign;
  /* An infinite weight times a decay of 0 would be NaN. */
  vec decay = vec_set(rule->weight_decay);
  gradient = vec_select(vec_equal(decay, zero), gradient, vec_fma(weight, decay, gradient));

  vec direction = gradient;
  if (kind != OPTIMIZER_SGD)
    direction = update_moment(arrays->moments[0] + i, rule->first, gradient, lane_mask, lanes);
  if (kind == OPTIMIZER_MOMENTUM) {
    vec nesterov_factor = vec_set(rule->nesterov_factor);
    direction = vec_select(vec_equal(nesterov_factor, zero), direction,
                           vec_fma(direction, nesterov_factor, gradient));
  }
  if (kind == OPTIMIZER_ADAM || kind == OPTIMIZER_AMSGRAD) {
    vec square = update_moment(arrays->moments[1] + i, rule->second, gradient * gradient, lane_mask, lanes);
    if (kind == OPTIMIZER_AMSGRAD) {
      square = vec_max(load_lanes(arrays->moments[2] + i, lanes), square);
      store_lanes(arrays->moments[2] + i, vec_select(lane_mask, square, zero), lanes);
    }
    direction = direction / vec_fma(vec_sqrt(square), vec_set(rule->rms_scale), vec_set(rule->epsilon));
  }
  vec new_weight = vec_fma(direction, vec_set(-rule->rate), weight * rule->weight_scale);
  store_lanes(arrays->weights + i, vec_select(lane_mask, new_weight, weight), lanes);
}

/* Takes `rule` by value, so that the compiler need not assume that stores alias it. */
SPECIALIZED void update_array(optimizer_kind kind, optimizer_rule rule, optimizer_arrays arrays,
                              const uint8_t *mask) {
  float flags[BLOCK_SIZE];
  for (size_t i = 0; i < BLOCK_SIZE; i++)
    flags[i] = 1;
  for (size_t start = 0; start < arrays.count; start += BLOCK_SIZE) {
    size_t count = arrays.count - start < BLOCK_SIZE ? arrays.count - start : BLOCK_SIZE;
    if (mask)
      expand_mask(mask + start / 8, count, flags);
    size_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
      update_lanes(kind, &rule, &arrays, start + i, flags + i, VEC_LANES);
    if (i < count)
      update_lanes(kind, &rule, &arrays, start + i, flags + i, count - i);
  }
}

static void update(const optimizer_rule *rule, optimizer_arrays arrays, const uint8_t *mask) {
  switch (rule->kind) {
  case OPTIMIZER_SGD:
    update_array(OPTIMIZER_SGD, *rule, arrays, mask);
    break;
  case OPTIMIZER_MOMENTUM:
    update_array(OPTIMIZER_MOMENTUM, *rule, arrays, mask);
    break;
  case OPTIMIZER_ADAM:
    update_array(OPTIMIZER_ADAM, *rule, arrays, mask);
    break;
  case OPTIMIZER_AMSGRAD:
    update_array(OPTIMIZER_AMSGRAD, *rule, arrays, mask);
    break;
  }
}

const optimizer_kernels KERNEL_TABLE(optimizer_kernels) = {update};
