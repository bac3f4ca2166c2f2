/* Assertions for the C tests. A failed check prints its line and ends the test program. */
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"

#define CHECK(condition) check_that((condition), __FILE__, __LINE__, "%s", #condition)

/* Like CHECK, with a printf-style message instead of the condition's text. */
#define CHECK_THAT(condition, ...) check_that((condition), __FILE__, __LINE__, __VA_ARGS__)

#define CHECK_EQUAL(actual, expected)                                                                        \
  check_equal((long long)(actual), (long long)(expected), __FILE__, __LINE__, #actual)

#define CHECK_NEAR(actual, expected, tolerance)                                                              \
  check_near((actual), (expected), (tolerance), __FILE__, __LINE__, #actual)

#define CHECK_CONTAINS(text, substring) check_contains((text), (substring), __FILE__, __LINE__)

/* `call` must succeed; otherwise the context's message is printed. */
#define CHECK_OK(ctx, call) CHECK_THAT((call) == SHEARS_OK, "%s: %s", #call, (ctx)->error.message)

/* `call` must fail with `status`, and the context's message must contain `substring`. */
#define CHECK_FAILS(ctx, call, status, substring)                                                            \
  (CHECK_EQUAL(call, status), CHECK_CONTAINS((ctx)->error.message, substring))

/* Calls a `void test(void)`. */
#define RUN(test) (test(), (void)printf("ok %s\n", #test))

PRINTF_LIKE(4, 5)
static inline void check_that(bool condition, const char *file, int line, const char *format, ...) {
  if (condition)
    return;
  (void)printf("%s:%d: failed: ", file, line);
  va_list arguments;
  va_start(arguments, format);
  (void)vprintf(format, arguments);
  va_end(arguments);
  (void)printf("\n");
  (void)fflush(stdout);
  _Exit(EXIT_FAILURE);
}

static inline void check_equal(long long actual, long long expected, const char *file, int line,
                               const char *expression) {
  check_that(actual == expected, file, line, "%s is %lld, expected %lld", expression, actual, expected);
}

static inline void check_near(double actual, double expected, double tolerance, const char *file, int line,
                              const char *expression) {
  check_that(actual == expected || fabs(actual - expected) <= tolerance, file, line,
             "%s is %.9g, expected %.9g within %g", expression, actual, expected, tolerance);
}

static inline void check_contains(const char *text, const char *substring, const char *file, int line) {
  check_that(strstr(text, substring) != nullptr, file, line, "\"%s\" does not contain \"%s\"", text,
             substring);
}
