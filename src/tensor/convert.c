/* Copies between element types. Floats pass through double and integers through int64, a chunk at a time. */
#include <math.h>
#include <string.h>

#include "tensor/iterator.h"

constexpr int CHUNK = 256;

static float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float from_float16(uint16_t half) {
  uint32_t exponent = (half >> 10) & 0x1fU;
  uint32_t fraction = half & 0x3ffU;
  float magnitude = (float)fraction * 0x1p-24F;
  if (exponent != 0)
    magnitude = float_from_bits((exponent == 0x1f ? 0xffU : exponent + 112) << 23 | fraction << 13);
  return half & 0x8000U ? -magnitude : magnitude;
}

static uint16_t to_float16(double value) {
  unsigned sign = signbit(value) ? 0x8000U : 0;
  double magnitude = fabs(value);
  if (isnan(value))
    return (uint16_t)(sign | 0x7e00U);
  if (magnitude >= 65520.0)
    return (uint16_t)(sign | 0x7c00U);
  /* Rounding to 11 bits may carry into the exponent; adding the significand handles that. */
  int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
  unsigned significand = (unsigned)nearbyint(ldexp(magnitude, 10 - exponent));
  return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) + significand));
}

static float from_bfloat16(uint16_t half) {
  return float_from_bits((uint32_t)half << 16);
}

static uint16_t to_bfloat16(double value) {
  if (isnan(value))
    return 0x7fc0U;
  float single = (float)value;
  uint32_t bits;
  memcpy(&bits, &single, sizeof bits);
  return (uint16_t)((bits + 0x7fffU + ((bits >> 16) & 1)) >> 16);
}

static int64_t truncate_to_integer(double value) {
  if (value >= 0x1p63)
    return INT64_MAX;
  if (value < -0x1p63)
    return INT64_MIN;
  return isnan(value) ? 0 : (int64_t)value;
}

static bool is_nonzero(double value) {
  return value != 0;
}

#define READ(type, convert)                                                                                  \
  for (int64_t i = 0; i < count; i++)                                                                        \
  values[i] = convert(((const type *)source)[i * step])

#define WRITE(type, convert)                                                                                 \
  for (int64_t i = 0; i < count; i++)                                                                        \
  ((type *)destination)[i * step] = (type)convert(values[i])

static void read_floats(double *values, const void *source, shears_dtype dtype, int64_t step, int64_t count) {
  if (dtype == SHEARS_FLOAT32)
    READ(float, (double));
  else if (dtype == SHEARS_FLOAT64)
    READ(double, (double));
  else if (dtype == SHEARS_FLOAT16)
    READ(uint16_t, from_float16);
  else
    READ(uint16_t, from_bfloat16);
}

static void read_integers(int64_t *values, const void *source, shears_dtype dtype, int64_t step,
                          int64_t count) {
  if (dtype == SHEARS_INT64)
    READ(int64_t, (int64_t));
  else if (dtype == SHEARS_INT32)
    READ(int32_t, (int64_t));
  else if (dtype == SHEARS_INT8)
    READ(int8_t, (int64_t));
  else if (dtype == SHEARS_UINT8)
    READ(uint8_t, (int64_t));
  else
    READ(uint8_t, is_nonzero);
}

static void write_floats(void *destination, shears_dtype dtype, int64_t step, const double *values,
                         int64_t count) {
  if (dtype == SHEARS_FLOAT32)
    WRITE(float, (float));
  else if (dtype == SHEARS_FLOAT64)
    WRITE(double, (double));
  else if (dtype == SHEARS_FLOAT16)
    WRITE(uint16_t, to_float16);
  else if (dtype == SHEARS_BFLOAT16)
    WRITE(uint16_t, to_bfloat16);
  else
    WRITE(uint8_t, is_nonzero);
}

/* Narrower integers wrap around. */
static void write_integers(void *destination, shears_dtype dtype, int64_t step, const int64_t *values,
                           int64_t count) {
  if (dtype == SHEARS_INT64)
    WRITE(int64_t, (int64_t));
  else if (dtype == SHEARS_INT32)
    WRITE(uint32_t, (uint32_t));
  else
    WRITE(uint8_t, (uint8_t));
}

static void convert_chunk(void *destination, shears_dtype destination_dtype, int64_t destination_step,
                          const void *source, shears_dtype source_dtype, int64_t source_step, int64_t count) {
  double floats[CHUNK];
  int64_t integers[CHUNK];
  bool to_integers = !dtype_is_float(destination_dtype) && destination_dtype != SHEARS_BOOL;
  if (dtype_is_float(source_dtype)) {
    read_floats(floats, source, source_dtype, source_step, count);
    for (int64_t i = 0; to_integers && i < count; i++)
      integers[i] = truncate_to_integer(floats[i]);
  } else {
    read_integers(integers, source, source_dtype, source_step, count);
    for (int64_t i = 0; !to_integers && i < count; i++)
      floats[i] = (double)integers[i];
  }
  if (to_integers)
    write_integers(destination, destination_dtype, destination_step, integers, count);
  else
    write_floats(destination, destination_dtype, destination_step, floats, count);
}

/* Inlined with a constant size, each memcpy is one move. */
static inline void copy_strided(char *destination, int64_t destination_step, const char *source,
                                int64_t source_step, int64_t count, int64_t size) {
  for (int64_t i = 0; i < count; i++)
    memcpy(destination + i * destination_step * size, source + i * source_step * size, (size_t)size);
}

static void copy_elements(char *destination, int64_t destination_step, const char *source,
                          int64_t source_step, int64_t count, int64_t size) {
  if (destination_step == 1 && source_step == 1)
    memcpy(destination, source, (size_t)(count * size));
  else if (size == 4)
    copy_strided(destination, destination_step, source, source_step, count, 4);
  else if (size == 8)
    copy_strided(destination, destination_step, source, source_step, count, 8);
  else if (size == 2)
    copy_strided(destination, destination_step, source, source_step, count, 2);
  else
    copy_strided(destination, destination_step, source, source_step, count, 1);
}

void convert_elements(void *destination, shears_dtype destination_dtype, int64_t destination_step,
                      const void *source, shears_dtype source_dtype, int64_t source_step, int64_t count) {
  int64_t destination_size = (int64_t)dtype_get_size(destination_dtype);
  int64_t source_size = (int64_t)dtype_get_size(source_dtype);
  if (destination_dtype == source_dtype) {
    copy_elements(destination, destination_step, source, source_step, count, source_size);
    return;
  }
  for (int64_t start = 0; start < count; start += CHUNK)
    convert_chunk((char *)destination + start * destination_step * destination_size, destination_dtype,
                  destination_step, (const char *)source + start * source_step * source_size, source_dtype,
                  source_step, count - start < CHUNK ? count - start : CHUNK);
}

void tensor_copy(tensor *destination, const tensor *source) {
  tensor_iterator it = iterator_create(destination->shape, 2, (const tensor *[]){destination, source});
  while (iterator_next(&it))
    convert_elements(it.data[0], destination->dtype, it.steps[0], it.data[1], source->dtype, it.steps[1],
                     it.length);
}

void tensor_accumulate(const tensor *sum, const tensor *term) {
  tensor_iterator it = iterator_create(sum->shape, 2, (const tensor *[]){sum, term});
  while (iterator_next(&it))
    for (int64_t i = 0; i < it.length; i++)
      ((float *)it.data[0])[i * it.steps[0]] += ((const float *)it.data[1])[i * it.steps[1]];
}
