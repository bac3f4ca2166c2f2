/* Arithmetic on denormals is up to 100 times slower, and decaying values become denormal. Between
 * denormals_flush and denormals_restore the thread treats them as zero, if the processor supports that. Keep
 * the arithmetic in another translation unit, so that the compiler cannot reorder it past those calls. */
#pragma once

#include <stdint.h>

typedef uint64_t float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

constexpr int FLUSH_DENORMALS = 1 << 15 | 1 << 6; /* FTZ and DAZ */

static inline float_mode float_mode_get() {
  return _mm_getcsr();
}

static inline void float_mode_set(float_mode mode) {
  _mm_setcsr((unsigned)mode);
}

#elif defined(__aarch64__)
constexpr int FLUSH_DENORMALS = 1 << 24;

static inline float_mode float_mode_get() {
  float_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void float_mode_set(float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else
constexpr int FLUSH_DENORMALS = 0;

static inline float_mode float_mode_get() {
  return 0;
}

static inline void float_mode_set([[maybe_unused]] float_mode mode) {}
#endif

/* Returns the previous mode, for denormals_restore. */
static inline float_mode denormals_flush() {
  float_mode saved_mode = float_mode_get();
  float_mode_set(saved_mode | FLUSH_DENORMALS);
  return saved_mode;
}

static inline void denormals_restore(float_mode saved_mode) {
  float_mode_set(saved_mode);
}
