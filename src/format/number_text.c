#include "format/number_text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr int MAX_EXACT_DIGITS = 15;
constexpr int MAX_EXACT_POWER = 22;
constexpr int MAX_EXPONENT = 1000000000;

typedef struct scanner {
  const char *next, *end;
} scanner;

static bool accept(scanner *s, const char *text) {
  size_t size = strlen(text);
  if ((size_t)(s->end - s->next) < size || memcmp(s->next, text, size) != 0)
    return false;
  s->next += size;
  return true;
}

static bool is_at_digit(const scanner *s) {
  return s->next < s->end && *s->next >= '0' && *s->next <= '9';
}

/* Returns true for a minus sign. */
static bool scan_sign(scanner *s) {
  return !is_at_digit(s) && !accept(s, "+") && (accept(s, "-") || accept(s, "\xE2\x88\x92"));
}

static bool scan_keyword(const scanner *s, parsed_number *n) {
  static const struct {
    const char *text;
    double value;
  } keywords[] = {{"nan", NAN}, {"inf", INFINITY}, {"infinity", INFINITY}, {"true", 1}, {"false", 0}};
  for (size_t i = 0; i < COUNT_OF(keywords); i++) {
    const char *letter = keywords[i].text, *next = s->next;
    while (*letter && next < s->end && (*next | 0x20) == *letter)
      letter++, next++;
    if (!*letter && next == s->end) {
      n->is_keyword = true;
      n->keyword_value = keywords[i].value;
      return true;
    }
  }
  return false;
}

/* Returns the number of digits consumed. */
static size_t scan_digits(scanner *s, parsed_number *n, bool in_fraction) {
  const char *start = s->next;
  for (; is_at_digit(s); s->next++) {
    n->exponent -= in_fraction;
    if (n->digit_count == NUMBER_MAX_DIGITS)
      n->exponent++;
    else if (n->digit_count > 0 || *s->next != '0')
      n->digits[n->digit_count++] = *s->next;
  }
  return (size_t)(s->next - start);
}

/* Scans the groups of three digits that follow the first one to three digits. */
static bool scan_thousands(scanner *s, char decimal, parsed_number *n) {
  const char *marks[] = {
      decimal == '.' ? "," : ".", "'", "\xE2\x80\x99", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x89"};
  for (size_t i = 0; i < COUNT_OF(marks) && s->next < s->end && *s->next != decimal; i++) {
    if (!accept(s, marks[i]))
      continue;
    do
      if (scan_digits(s, n, false) != 3)
        return false;
    while (accept(s, marks[i]));
    break;
  }
  return true;
}

/* Fortran writes D for E. */
static bool scan_exponent(scanner *s, parsed_number *n) {
  if ((*s->next | 0x20) != 'e' && (*s->next | 0x20) != 'd')
    return false;
  s->next++;
  bool is_negative = scan_sign(s), has_digits = is_at_digit(s);
  int64_t exponent = 0;
  for (; is_at_digit(s); s->next++)
    exponent = exponent < MAX_EXPONENT ? 10 * exponent + (*s->next - '0') : exponent;
  n->exponent += is_negative ? -exponent : exponent;
  return has_digits && s->next == s->end;
}

bool number_parse(const char *text, size_t size, char decimal, parsed_number *n) {
  scanner s = {text, text + size};
  *n = (parsed_number){.is_negative = scan_sign(&s)};
  size_t integer_digits = scan_digits(&s, n, false), fraction_digits = 0;
  if (integer_digits == 0 && scan_keyword(&s, n))
    return true;
  if (integer_digits >= 1 && integer_digits <= 3 && (size_t)n->digit_count == integer_digits &&
      !scan_thousands(&s, decimal, n))
    return false;
  if (s.next < s.end && *s.next == decimal) {
    s.next++;
    fraction_digits = scan_digits(&s, n, true);
    /* A comma without digits on both sides is not a decimal mark. */
    if (decimal == ',' && (integer_digits == 0 || fraction_digits == 0))
      return false;
  }
  return integer_digits + fraction_digits > 0 && (s.next == s.end || scan_exponent(&s, n));
}

size_t number_normalize(const char *text, size_t size, char decimal, char *output) {
  size_t length = 0;
  for (scanner s = {text, text + size}; s.next < s.end;) {
    if (scan_sign(&s))
      output[length++] = '-';
    char byte = *s.next++;
    if (byte == decimal)
      output[length++] = '.';
    else if ((byte | 0x20) == 'e' || (byte | 0x20) == 'd')
      output[length++] = 'e';
    else if (byte >= '0' && byte <= '9')
      output[length++] = byte;
  }
  return length;
}

static double compute_magnitude(const parsed_number *n) {
  static const double powers[MAX_EXACT_POWER + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                     1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
  if (n->digit_count <= MAX_EXACT_DIGITS && n->exponent >= -MAX_EXACT_POWER &&
      n->exponent <= MAX_EXACT_POWER) {
    /* Both operands are exact, so the result is rounded once. */
    double significand = 0;
    for (int i = 0; i < n->digit_count; i++)
      significand = 10 * significand + (n->digits[i] - '0');
    return n->exponent < 0 ? significand / powers[-n->exponent] : significand * powers[n->exponent];
  }
  /* Text without a decimal mark parses identically in every locale. */
  char text[NUMBER_MAX_DIGITS + 32];
  (void)snprintf(text, sizeof text, "0%.*se%" PRId64, n->digit_count, n->digits, n->exponent);
  return strtod(text, nullptr);
}

bool number_to_double(const parsed_number *n, double *value) {
  double magnitude = n->is_keyword ? n->keyword_value : compute_magnitude(n);
  *value = n->is_negative ? -magnitude : magnitude;
  return n->is_keyword || isfinite(magnitude);
}

bool number_to_integer(const parsed_number *n, int64_t *value) {
  if (n->is_keyword && !isfinite(n->keyword_value))
    return false;
  uint64_t magnitude = n->is_keyword ? (uint64_t)n->keyword_value : 0,
           max_magnitude = (uint64_t)INT64_MAX + n->is_negative;
  int64_t integer_digits = n->digit_count == 0 ? 0 : n->digit_count + n->exponent;
  for (int64_t i = 0; i < integer_digits || i < n->digit_count; i++) {
    unsigned digit = i < n->digit_count ? (unsigned)(n->digits[i] - '0') : 0;
    if (i < integer_digits ? magnitude > (max_magnitude - digit) / 10 : digit != 0)
      return false;
    magnitude = i < integer_digits ? 10 * magnitude + digit : magnitude;
  }
  *value = n->is_negative && magnitude != 0 ? -(int64_t)(magnitude - 1) - 1 : (int64_t)magnitude;
  return true;
}

/* Replaces the locale's decimal mark, which may be multibyte, with '.', and returns the length. */
static size_t normalize_decimal_mark(char *text) {
  char *mark = text + strspn(text, "-0123456789");
  size_t width = strcspn(mark, "0123456789e");
  if (width > 0) {
    *mark = '.';
    memmove(mark + 1, mark + width, strlen(mark + width) + 1);
  }
  return strlen(text);
}

size_t number_format(double value, bool is_float32, char text[NUMBER_TEXT_SIZE]) {
  if (!isfinite(value))
    return (size_t)snprintf(text, NUMBER_TEXT_SIZE, "%s", isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
  for (int digits = is_float32 ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
    (void)snprintf(text, NUMBER_TEXT_SIZE, "%.*g", digits, value);
    double parsed_value = strtod(text, nullptr);
    if (is_float32 ? (float)parsed_value == (float)value : parsed_value == value)
      break;
  }
  return normalize_decimal_mark(text);
}
