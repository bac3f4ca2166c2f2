#include "kernel/optimizer_step.h"

#include <math.h>
#include <string.h>

#include "kernel/denormals.h"
#include "kernel/finite.h"

void kernel_optimizer_step(instruction_set isa, const optimizer_rule *rule, optimizer_arrays arrays,
                           const uint8_t *mask) {
  float_mode saved_mode = denormals_flush();
  KERNEL_SELECT(optimizer_kernels, isa)->update(rule, arrays, mask);
  denormals_restore(saved_mode);
}

/* A sufficient condition that reads only the gradients, and the weights if they decay. Its bounds keep the
 * moments finite, and each change of a weight below 2^103, which rounds to no infinity. */
static bool is_clearly_finite(instruction_set isa, const optimizer_rule *rule, optimizer_arrays arrays) {
  constexpr int32_t MAX_MAGNITUDE = (127 + 50) << 23; /* 2^50 */
  return rule->rate <= 0x1p10F && fabsf(rule->weight_scale) <= 1 && rule->weight_decay <= 1 &&
         rule->first.decay < 1 && (rule->kind < OPTIMIZER_ADAM || rule->epsilon >= 0x1p-40F) &&
         kernel_is_bounded(isa, arrays.gradients, arrays.count, MAX_MAGNITUDE) &&
         (rule->weight_decay == 0 || kernel_is_bounded(isa, arrays.weights, arrays.count, MAX_MAGNITUDE));
}

bool kernel_optimizer_is_finite(instruction_set isa, const optimizer_rule *rule, optimizer_arrays arrays,
                                const uint8_t *mask) {
  if (is_clearly_finite(isa, rule, arrays))
    return true;
  /* Otherwise, run the step on copies of one block at a time. */
  constexpr size_t BLOCK_SIZE = 256;
  float weights[BLOCK_SIZE], moments[OPTIMIZER_MAX_MOMENTS][BLOCK_SIZE];
  for (size_t start = 0; start < arrays.count; start += BLOCK_SIZE) {
    size_t count = arrays.count - start < BLOCK_SIZE ? arrays.count - start : BLOCK_SIZE;
    optimizer_arrays block = {.weights = weights, .gradients = arrays.gradients + start, .count = count};
    memcpy(weights, arrays.weights + start, count * sizeof(float));
    for (size_t i = 0; i < rule->kind; i++)
      block.moments[i] = memcpy(moments[i], arrays.moments[i] + start, count * sizeof(float));
    kernel_optimizer_step(isa, rule, block, mask ? mask + start / 8 : nullptr);
    for (size_t i = 0; i < rule->kind; i++)
      if (!kernel_is_finite(isa, moments[i], count))
        return false;
    /* A masked weight is not stored, and an infinite one, as in an attention mask, may stay what it is. */
    for (size_t i = 0; i < count; i++)
      if (!isfinite(weights[i]) && weights[i] != arrays.weights[start + i] &&
          (!mask || mask[(start + i) / 8] >> i % 8 & 1))
        return false;
  }
  return true;
}
