/* The vector types that kernels are written over. Each instruction set has one header, which defines:
 *
 *   vec, VEC_LANES   4, 8 or 16 floats. + - * / work on two of them, or on one and a float.
 *   ivec             as many int32, with C's operators. A cast between the two keeps the bits.
 *   vec_mask         the result of a comparison, for vec_select.
 *   VEC_REGISTERS    the number of vector registers
 *   VEC_ACCUMULATORS the largest tile of sums that stays in registers together with its operands
 *
 *   vec_set, vec_load, vec_store          pointers need no alignment
 *   vec_load_first, vec_store_first       access only `count` floats, 0 to VEC_LANES; other lanes read 0
 *   vec_gather                            one float from each of VEC_LANES indices
 *   vec_fma(a, b, c)                      a * b + c
 *   vec_min, vec_max                      return the second operand if either is NaN
 *   vec_less, vec_less_equal, vec_equal   false if either is NaN
 *   vec_select, vec_abs, vec_copy_sign, vec_sqrt
 *   vec_sum                               of the lanes
 *   vec_extract_even                      the even lanes of two concatenated vectors
 *   vec_permute                           window[index] in each lane, by the low PERMUTE_BITS of the index.
 *                                         A window is WINDOW_SEGMENTS equal segments, each at any address.
 *   vec_permute4                          the same, by the low two bits
 *   ivec_permute_bytes                    the same for each byte, with indices below PERMUTE_BYTES
 *   vec_load_columns                      the first four columns of VEC_LANES rows
 *   ivec_load_bytes                       a signed byte per lane
 *   ivec_load_unsigned_bytes              an unsigned one
 *   ivec_load_windows(source, step)       the four bytes from lane * step, for a step up to 4. May read a
 *                                         whole vector.
 *   ivec_round_to_bytes(steps, zero)      max(round(steps) + zero, 0) for the lanes of four vectors, as the
 *                                         bytes of one. Ties round to even, and NaN gives 0. No result may
 *                                         exceed 255.
 *   ivec_zip_bytes                        in place: each lane gets the bytes at one index of four vectors,
 *                                         in an order that ivec_sort_zipped makes ascending
 *   ivec_max, ivec_reduce_max             of two vectors, and of the lanes of one
 *   ivec_max_bytes                        of the unsigned bytes of two vectors
 *   ivec_dot_bytes                        adds each lane's four products of (uint8 - DOT_INPUT_BIAS) and
 *                                         int8. If DOT_SATURATES, each pair of them must sum to an int16.
 *   DOT_IS_EMULATED                       whether it takes several multiplications
 *   DOT_TEMPORARIES                       the registers that it needs besides its operands
 *
 * A header that defines VEC_HAS_MASKED_LOADS also has vec_extract_odd and vec_load_masked. */
#pragma once

#include <stddef.h>
#include <string.h>

/* For a function that is written once and specialized by the constants of each call. */
#define SPECIALIZED [[gnu::always_inline]] static inline

/* Precedes a loop of constant length, so that the array it indexes can live in registers. With a
 * sanitizer's checks in every copy, it would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(KERNEL_IS_EMULATED)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* 1.5 * 2^23. Adding it rounds a small float to an integer, and leaves that integer in the lowest bits. */
constexpr float ROUNDING_SHIFT = 12582912.0F;

#include "kernel/vector/bytes128.h"

#if defined(KERNEL_IS_AVX512)
#include "kernel/vector/vec_avx512.h"
#elif defined(KERNEL_IS_AVX2) || defined(KERNEL_IS_AVX_VNNI)
#define VEC_IS_AVX2
#include "kernel/vector/vec_avx2.h"
#elif defined(KERNEL_IS_NEON) || defined(KERNEL_IS_NEON_DOT)
#include "kernel/vector/vec_neon.h"
#else
#include "kernel/vector/vec_portable.h"
#endif

/* A full tile of sums and its operands can use every register, so one more live value means a spill in the
 * inner loop. These functions block the compiler transformations that create one.
 * tests/kernels/check_spills.py checks the result. */

/* Returns a fresh zero. GCC would hoist a constant zero to the top of the function, occupying a register. */
static inline vec vec_create_accumulator() {
  vec sum = vec_set(0);
#ifdef VEC_IS_AVX2
  __asm__ volatile("vxorps %0, %0, %0" : "=x"(sum));
#endif
  return sum;
}

/* Completes an update of `sum` in program order. A postponed product would keep its operands live. */
static inline vec vec_commit_accumulator(vec sum) {
#if defined(KERNEL_IS_EMULATED)
  /* No register has this width. */
#elif defined(__SSE2__)
  __asm__ volatile("" : "+v"(sum));
#elif defined(__aarch64__)
  __asm__ volatile("" : "+w"(sum));
#endif
  return sum;
}

/* vec_fma for one of a tile's `sum_count` sums. A small tile has spare registers, and is faster if the
 * compiler may take an operand from memory. A large one must avoid the x86 forms that overwrite a factor. */
SPECIALIZED vec vec_accumulate(size_t sum_count, vec a, vec b, vec sum) {
  if (sum_count <= VEC_ACCUMULATORS * 3 / 4)
    return vec_fma(a, b, sum);
#ifdef VEC_IS_AVX2
  __asm__ volatile("vfmadd231ps {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
#else
  return vec_commit_accumulator(vec_fma(a, b, sum));
#endif
}

typedef uint32_t unsigned_vec __attribute__((vector_size(sizeof(vec))));

typedef int8_t byte_vec __attribute__((vector_size(sizeof(vec))));

static inline ivec ivec_set(int32_t value) {
  return (ivec){} + value;
}

static inline ivec ivec_load(const void *source) {
  ivec value;
  memcpy(&value, source, sizeof value);
  return value;
}

static inline void ivec_store(void *target, ivec value) {
  memcpy(target, &value, sizeof value);
}

static inline int32_t load_word(const void *source) {
  int32_t word;
  memcpy(&word, source, sizeof word);
  return word;
}

/* One word in every lane. For AVX2, GCC would often load it into a general register, at two more vector
 * operations. */
static inline ivec ivec_broadcast(const void *source) {
#ifdef VEC_IS_AVX2
  return (ivec)_mm256_broadcast_ss(source);
#else
  return ivec_set(load_word(source));
#endif
}

static inline vec vec_lane_indices() {
  static constexpr float indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return vec_load(indices);
}

static inline vec vec_from_ivec(ivec values) {
  return __builtin_convertvector(values, vec);
}

/* Shifts the bit pattern left by the width of the mantissa. */
static inline vec vec_shift_to_exponent(vec x) {
  return (vec)((unsigned_vec)x << 23);
}

/* As vec_load_first and vec_store_first, for any `count`. A constant VEC_LANES compiles to a plain access. */
SPECIALIZED vec vec_load_up_to(const float *source, size_t count) {
  return count >= VEC_LANES ? vec_load(source) : vec_load_first(source, count);
}

SPECIALIZED void vec_store_up_to(float *target, vec value, size_t count) {
  if (count >= VEC_LANES)
    vec_store(target, value);
  else
    vec_store_first(target, value, count);
}

/* Loads `count` lanes, 1 to VEC_LANES, from floats `stride` apart. Reads nothing after the last. */
SPECIALIZED vec vec_load_strided(const float *source, size_t stride, size_t count) {
  if (stride == 1)
    return vec_load_up_to(source, count);
  if (stride == 2) {
    size_t span = 2 * count - 1;
    vec second = span > VEC_LANES ? vec_load_first(source + VEC_LANES, span - VEC_LANES) : vec_set(0);
    return vec_extract_even(vec_load_up_to(source, span), second);
  }
  vec lanes = vec_set(0);
  for (size_t lane = 0; lane < count; lane++)
    lanes = vec_select(vec_equal(vec_lane_indices(), vec_set((float)(int)lane)),
                       vec_set(source[lane * stride]), lanes);
  return lanes;
}
