/* Transcendental functions on vectors, each accurate to a few ULP. All propagate NaN. */
#pragma once

#include "kernel/vector/vec.h"

/* Evaluates the polynomial whose coefficients are the arguments after `x`, highest power first. */
#define VEC_POLYNOMIAL(x, ...)                                                                               \
  vec_horner((x), (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

SPECIALIZED vec vec_horner(vec x, const float *coefficients, size_t count) {
  vec sum = vec_set(coefficients[0]);
  UNROLLED
  for (size_t i = 1; i < count; i++)
    sum = vec_fma(sum, x, vec_set(coefficients[i]));
  return sum;
}

static inline vec vec_clamp(vec x, float low, float high) {
  return vec_min(vec_set(high), vec_max(vec_set(low), x));
}

constexpr float LOG2_E = 1.44269504F;
/* Adding it rounds a small float to an integer n, and leaves the biased exponent of 2^n in the lowest bits.
 */
constexpr float EXPONENT_SHIFT = ROUNDING_SHIFT + 127;

/* Range reduction: e^x = 2^n * e^result, with |result| <= ln 2 / 2. `shifted` receives n + EXPONENT_SHIFT. ln
 * 2 is split in two, so that the first product is exact. */
static inline vec vec_reduce_exponent(vec x, vec *shifted) {
  *shifted = vec_fma(x, vec_set(LOG2_E), vec_set(EXPONENT_SHIFT));
  vec exponent = *shifted - EXPONENT_SHIFT;
  return vec_fma(exponent, vec_set(-1.42860682e-6F), vec_fma(exponent, vec_set(-0.693145751953125F), x));
}

/* e^x - 1 for a reduced x. This polynomial and the next two are minimax fits of the relative error. */
static inline vec vec_expm1_reduced(vec x) {
  return vec_fma(
      x * x, VEC_POLYNOMIAL(x, 0.00138825178F, 0.00836653821F, 0.0416672006F, 0.166665435F, 0.49999997F), x);
}

/* e^x for x up to 89. Returns 0 instead of most denormals, and infinity from 88.4. */
static inline vec vec_exp_bounded(vec x) {
  vec shifted;
  vec reduced = vec_reduce_exponent(vec_max(vec_set(-88), x), &shifted);
  return vec_shift_to_exponent(shifted) *
         VEC_POLYNOMIAL(reduced, 0.00829028338F, 0.0418980978F, 0.166676372F, 0.499991477F, 0.999999702F, 1);
}

/* 2^x for x <= 0. Returns 0 instead of most denormals. */
static inline vec vec_exp2_negative(vec x) {
  x = vec_max(vec_set(-127), x);
  vec shifted = x + EXPONENT_SHIFT;
  return vec_shift_to_exponent(shifted) * VEC_POLYNOMIAL(x - (shifted - EXPONENT_SHIFT), 0.00132647273F,
                                                         0.00967151299F, 0.0555073358F, 0.240222424F,
                                                         0.693147004F, 1);
}

static inline vec vec_exp(vec x) {
  vec shifted;
  vec fraction = vec_expm1_reduced(vec_reduce_exponent(vec_clamp(x, -105, 89), &shifted));
  /* One power of two could not produce denormals or infinity. */
  vec half = vec_fma(shifted - EXPONENT_SHIFT, vec_set(0.5F), vec_set(EXPONENT_SHIFT));
  return (fraction + 1.0F) * vec_shift_to_exponent(half) *
         vec_shift_to_exponent(shifted - half + EXPONENT_SHIFT);
}

/* e^x - 1 for x <= 0, accurate near zero too. */
static inline vec vec_expm1_negative(vec x) {
  vec shifted;
  vec fraction = vec_expm1_reduced(vec_reduce_exponent(vec_max(vec_set(-20), x), &shifted));
  vec scale = vec_shift_to_exponent(shifted);
  return vec_fma(scale, fraction, scale - 1.0F);
}

/* log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x)). */
static inline vec vec_log1p_unit(vec x) {
  vec ratio = x / (x + 2.0F);
  return ratio * VEC_POLYNOMIAL(ratio * ratio, 2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5,
                                2.0F / 3, 2.0F);
}

static inline vec vec_tanh(vec x) {
  vec expm1_value = vec_expm1_negative(vec_abs(x) * -2.0F);
  return vec_copy_sign(expm1_value / (expm1_value + 2.0F), x);
}

/* factor * sigmoid(x) */
static inline vec vec_multiply_sigmoid(vec factor, vec x) {
  return factor / (vec_exp_bounded(vec_min(vec_set(89), -x)) + 1.0F);
}

static inline vec vec_sigmoid(vec x) {
  return vec_multiply_sigmoid(vec_set(1), x);
}

/* log(1 + e^x) */
static inline vec vec_softplus(vec x) {
  return vec_max(vec_set(0), x) + vec_log1p_unit(vec_exp_bounded(-vec_abs(x)));
}

/* erfc(x) * e^(x^2) for x >= 0. The polynomial is a least-squares fit of the relative error, up to 10.5. */
static inline vec vec_erfc_scaled(vec x) {
  vec t = 1.0F / vec_fma(x, vec_set(0.4F), vec_set(1));
  return t * VEC_POLYNOMIAL(t, 0.0428515903F, -0.148007708F, 0.0996741875F, 0.0702815802F, 0.0917651901F,
                            0.188376922F, 0.203142795F, 0.226271479F, 0.225644036F);
}

static inline vec vec_erf(vec x) {
  vec square = x * x;
  vec inner = x * VEC_POLYNOMIAL(square, 7.84725913e-05F, -0.000800818932F, 0.00518809889F, -0.0268536911F,
                                 0.112835822F, -0.376126256F, 1.12837917F);
  vec outer = 1.0F - vec_erfc_scaled(vec_abs(x)) * vec_exp_bounded(-square);
  return vec_select(vec_less(square, vec_set(1)), inner, vec_copy_sign(outer, x));
}

/* The standard normal distribution function, within 2e-7. The polynomial is a weighted minimax fit of the
 * base-2 logarithm of the tail, and decreases without bound. */
static inline vec vec_normal_cdf(vec x) {
  vec tail = vec_exp2_negative(VEC_POLYNOMIAL(vec_abs(x), -4.0538356e-07F, 7.23018729e-06F, -1.83819557e-05F,
                                              -0.000575672428F, 0.00766892685F, -0.0529227369F, -0.459073216F,
                                              -1.15111876F, -1));
  return vec_select(vec_less(x, vec_set(0)), tail, 1.0F - tail);
}
