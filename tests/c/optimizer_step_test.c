/* The fused optimizer step on each instruction set, against its definition in double. */
#include "kernel/optimizer_step.h"

#include <float.h>

#include "check.h"
#include "kernel/denormals.h"

constexpr int ARRAY_COUNT = 2 + OPTIMIZER_MAX_MOMENTS;

static const optimizer_rule full_rule = {.rate = 0.1F,
                                         .sign = -1,
                                         .weight_decay = 0.2F,
                                         .weight_scale = 0.95F,
                                         .first = {0.9F, 0.3F},
                                         .second = {0.8F, 0.2F},
                                         .nesterov_factor = 0.7F,
                                         .rms_scale = 1.5F,
                                         .epsilon = 0.01F};

/* `values` holds a weight, its gradient and its moments. */
static void apply_reference_step(const optimizer_rule *rule, double values[ARRAY_COUNT]) {
  double *moments = values + 2;
  double gradient = rule->sign * values[1] + rule->weight_decay * values[0];
  double direction = gradient;
  if (rule->kind >= OPTIMIZER_MOMENTUM)
    direction = moments[0] = rule->first.decay * moments[0] + rule->first.gain * gradient;
  if (rule->kind == OPTIMIZER_MOMENTUM && rule->nesterov_factor != 0)
    direction = gradient + rule->nesterov_factor * moments[0];
  if (rule->kind >= OPTIMIZER_ADAM) {
    double square = moments[1] = rule->second.decay * moments[1] + rule->second.gain * gradient * gradient;
    if (rule->kind == OPTIMIZER_AMSGRAD)
      square = moments[2] = fmax(moments[2], square);
    direction /= rule->rms_scale * sqrt(square) + rule->epsilon;
  }
  values[0] = rule->weight_scale * values[0] - rule->rate * direction;
}

/* Arrays have their exact size, so that a sanitizer sees any access past the end. */
static void check_step(instruction_set isa, const optimizer_rule *rule, size_t count, bool has_mask) {
  random_state random;
  random_seed(&random, count);
  float *arrays[ARRAY_COUNT];
  for (size_t a = 0; a < ARRAY_COUNT; a++)
    arrays[a] = calloc(count, sizeof(float));
  uint8_t *mask = calloc((count + 7) / 8, 1);
  double (*expected)[ARRAY_COUNT] = calloc(count, sizeof *expected);

  for (size_t i = 0; i < count; i++) {
    for (size_t a = 0; a < ARRAY_COUNT; a++)
      expected[i][a] = arrays[a][i] = a < 3 ? random_normal(&random) : random_uniform(&random);
    if (!has_mask || random_below(&random, 2)) {
      mask[i / 8] |= 1 << i % 8;
      apply_reference_step(rule, expected[i]);
    } else {
      for (size_t moment = 0; moment < (size_t)rule->kind; moment++)
        expected[i][2 + moment] = 0;
    }
  }
  kernel_optimizer_step(isa, rule,
                        (optimizer_arrays){arrays[0], arrays[1], {arrays[2], arrays[3], arrays[4]}, count},
                        has_mask ? mask : nullptr);
  for (size_t i = 0; i < count; i++)
    for (size_t a = 0; a < ARRAY_COUNT; a++)
      CHECK_NEAR(arrays[a][i], expected[i][a], mask[i / 8] >> i % 8 & 1 ? 1e-5 : 0);

  for (size_t a = 0; a < ARRAY_COUNT; a++)
    free(arrays[a]);
  free(mask);
  free(expected);
}

static void test_step_every_kind_and_length_matches_reference(instruction_set isa) {
  static const size_t counts[] = {1, 7, 8, 9, 255, 256, 257, 1003};
  for (optimizer_kind kind = OPTIMIZER_SGD; kind <= OPTIMIZER_AMSGRAD; kind++)
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
      optimizer_rule rule = full_rule;
      rule.kind = kind;
      check_step(isa, &rule, counts[i], false);
      check_step(isa, &rule, counts[i], true);
      rule.nesterov_factor = rule.weight_decay = 0;
      check_step(isa, &rule, counts[i], true);
    }
}

static void test_step_masked_nan_does_not_propagate(instruction_set isa) {
  optimizer_rule rule = full_rule;
  rule.kind = OPTIMIZER_AMSGRAD;
  float weights[] = {3, INFINITY}, gradients[] = {NAN, 1};
  float moments[3][2] = {{NAN, 1}, {NAN, 1}, {NAN, 1}};
  kernel_optimizer_step(isa, &rule,
                        (optimizer_arrays){weights, gradients, {moments[0], moments[1], moments[2]}, 2},
                        (uint8_t[]){0});
  CHECK(weights[0] == 3 && weights[1] == INFINITY);
  for (size_t i = 0; i < 3; i++)
    CHECK(moments[i][0] == 0 && moments[i][1] == 0);
}

static void test_step_flushes_denormals_and_restores_mode(instruction_set isa) {
  optimizer_rule rule = {.kind = OPTIMIZER_MOMENTUM, .sign = 1, .weight_scale = 1, .first = {0.5F, 1}};
  float weight = 1, gradient = 0, moment = FLT_MIN;
  kernel_optimizer_step(isa, &rule, (optimizer_arrays){&weight, &gradient, {&moment}, 1}, nullptr);
  CHECK(moment == (FLUSH_DENORMALS != 0 ? 0 : FLT_MIN / 2));
  volatile float min_normal = FLT_MIN;
  CHECK(min_normal / 2 > 0);
}

int main() {
  for (instruction_set isa = 0; isa < ISA_COUNT; isa++) {
    if (!isa_is_available(isa))
      continue;
    test_step_every_kind_and_length_matches_reference(isa);
    test_step_masked_nan_does_not_propagate(isa);
    test_step_flushes_denormals_and_restores_mode(isa);
    (void)printf("ok %s\n", isa_get_name(isa));
  }
  return 0;
}
