#include "kernel/quantization.h"

#include "kernel/vector/vec_math.h"

/* Compares bit patterns, of which a NaN has the highest. */
static float find_max_magnitude(const float *source, size_t count) {
  ivec maxima = {};
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    maxima = ivec_max(maxima, ivec_load(source + i) & INT32_MAX);
  if (i < count)
    maxima = ivec_max(maxima, (ivec)vec_load_first(source + i, count - i) & INT32_MAX);
  return ((vec)ivec_set(ivec_reduce_max(maxima)))[0];
}

/* Returns level - zero_point + ROUNDING_SHIFT. */
static inline vec compute_shifted_level(quant_params quant, vec x) {
  vec steps = quant.divides ? x / quant.scale : x * (1 / quant.scale);
  vec level = vec_max(steps, vec_set((float)(quant.min - quant.zero_point)));
  return vec_min(level, vec_set((float)(quant.max - quant.zero_point))) + ROUNDING_SHIFT;
}

static void fake_quantize(const quant_params *quant, const float *source, size_t count, float *target) {
  quant_params params = *quant;
  for (size_t i = 0; i < count; i += VEC_LANES)
    vec_store(target + i,
              (compute_shifted_level(params, vec_load_up_to(source + i, count - i)) - ROUNDING_SHIFT) *
                  params.scale);
}

/* Quantizes up to one vector of bytes. */
SPECIALIZED ivec quantize_run(bool divides, quant_params quant, const float *source, size_t count) {
  vec steps[QUAD_BYTES] = {};
  UNROLLED
  for (size_t i = 0; i < QUAD_BYTES; i++) {
    if (i * VEC_LANES >= count)
      continue;
    vec x = vec_load_up_to(source + i * VEC_LANES, count - i * VEC_LANES);
    steps[i] = vec_min(vec_set((float)(quant.max - quant.zero_point)),
                       divides ? x / quant.scale : x * (1 / quant.scale));
  }
  return ivec_round_to_bytes(steps, quant.zero_point - quant.min);
}

/* The last vector overlaps the one before it. */
SPECIALIZED void quantize_runs(bool divides, quant_params quant, const float *source, size_t count,
                               uint8_t *target) {
  for (size_t i = 0, last = count - sizeof(ivec); i < count; i += sizeof(ivec)) {
    size_t first = size_min(i, last);
    ivec_store(target + first, quantize_run(divides, quant, source + first, sizeof(ivec)));
  }
}

static void quantize(const quant_params *quant, const float *source, size_t count, uint8_t *target) {
  if (count < sizeof(ivec)) {
    ivec bytes = quantize_run(quant->divides, *quant, source, count);
    memcpy(target, &bytes, count);
  } else if (quant->divides) {
    quantize_runs(true, *quant, source, count, target);
  } else {
    quantize_runs(false, *quant, source, count, target);
  }
}

static void dequantize(const quant_params *quant, const uint8_t *source, size_t count, float *target) {
  int32_t zero_byte = quant->zero_point - quant->min;
  float scale = quant->scale;
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    vec_store(target + i, vec_from_ivec(ivec_load_unsigned_bytes(source + i) - zero_byte) * scale);
  if (count >= VEC_LANES) {
    size_t last = count - VEC_LANES;
    vec_store(target + last, vec_from_ivec(ivec_load_unsigned_bytes(source + last) - zero_byte) * scale);
    return;
  }
  for (; i < count; i++)
    target[i] = (float)(source[i] - zero_byte) * scale;
}

/* Transposes 8 columns at a time, since 16 vectors and their temporaries would not fit in the registers. */
static void transpose_bytes(const uint8_t *source, size_t source_stride, size_t columns, uint8_t *target,
                            size_t target_stride) {
  constexpr int HALF = TRANSPOSED_ROWS / 2;
  typedef uint64_t halves __attribute__((vector_size(sizeof(bytes128))));
  for (size_t column = 0; column < columns; column += HALF) {
    bytes128 vectors[HALF];
    UNROLLED
    for (size_t i = 0; i < HALF; i++) {
      uint64_t first, second;
      memcpy(&first, source + i * source_stride + column, sizeof first);
      memcpy(&second, source + (HALF + i) * source_stride + column, sizeof second);
      vectors[i] = interleave_low((bytes128)(halves){first}, (bytes128)(halves){second});
    }
    UNROLLED
    for (int round = 0; round < 3; round++)
      interleave_halves(HALF, vectors);
    UNROLLED
    for (size_t i = 0; i < HALF; i++)
      memcpy(target + (column + i) * target_stride, &vectors[i], sizeof(bytes128));
  }
}

const quantization_kernels KERNEL_TABLE(quantization_kernels) = {
    .find_max_magnitude = find_max_magnitude,
    .fake_quantize = fake_quantize,
    .quantize = quantize,
    .dequantize = dequantize,
    .transpose_bytes = transpose_bytes,
    .dot_input_bias = DOT_INPUT_BIAS,
    .dot_saturates = DOT_SATURATES,
};
