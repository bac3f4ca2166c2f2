/* Locale-independent parsing and formatting of numbers. */
#pragma once

#include "base/context.h"

constexpr int NUMBER_MAX_DIGITS = 64;
constexpr int NUMBER_TEXT_SIZE = 40;

/* The value is digits * 10^exponent, or `keyword_value`. */
typedef struct parsed_number {
  bool is_negative;
  char digits[NUMBER_MAX_DIGITS]; /* no leading zeros; excess digits are dropped */
  int digit_count;
  int64_t exponent;
  bool is_keyword;
  double keyword_value;
} parsed_number;

/* Accepts a sign (also U+2212), digits with the `decimal` mark, '.' or ',', and an exponent. The thousands
 * separator may be the other mark, an apostrophe or a no-break space. The keywords are nan, inf, infinity,
 * true and false, in any case. Returns false for any other text. */
bool number_parse(const char *text, size_t size, char decimal, parsed_number *n);

/* Both return false on overflow. The second also rejects a fractional part. */
bool number_to_double(const parsed_number *n, double *value);
bool number_to_integer(const parsed_number *n, int64_t *value);

/* Writes text that parses back to `value`, without redundant digits, and returns its length. */
size_t number_format(double value, bool is_float32, char text[NUMBER_TEXT_SIZE]);

/* Copies a text that number_parse accepted as digits, with a decimal point, an ASCII minus sign and no
 * thousands separators. Returns the length of the copy, which is at most `size`. */
size_t number_normalize(const char *text, size_t size, char decimal, char *output);
