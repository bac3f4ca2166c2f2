#include "engine/matcher.h"

#include <ctype.h>
#include <string.h>

#include "engine/internal.h"

constexpr int MAX_DEPTH = 200;
constexpr int WORK_PER_CHECK = 20000;

void matcher_add_work(matcher *m, size_t work) {
  m->work += work;
  if (m->work >= WORK_PER_CHECK) {
    m->work = 0;
    preempt_check(m->L);
  }
}

/* Whether `c` matches a percent sign followed by `letter`. */
static bool is_in_class(unsigned char c, unsigned char letter) {
  static const char letters[] = "acdglpsuwx";
  static int (*const tests[])(int) = {isalpha, iscntrl, isdigit, isgraph, islower,
                                      ispunct, isspace, isupper, isalnum, isxdigit};
  if (!isalpha(letter))
    return c == letter;
  const char *class_letter = strchr(letters, tolower(letter));
  if (!class_letter && tolower(letter) != 'z')
    return c == letter;
  bool is_member = class_letter ? tests[class_letter - letters](c) != 0 : c == 0;
  return is_member != (isupper(letter) != 0);
}

/* `set` points to the opening bracket, and `end` just past the closing one. */
static bool is_in_set(unsigned char c, const char *set, const char *end) {
  bool is_negated = set[1] == '^';
  const unsigned char *next = (const unsigned char *)set + 1 + is_negated,
                      *last = (const unsigned char *)end - 1;
  while (next < last) {
    bool is_class = next[0] == '%', is_range = !is_class && next[1] == '-' && next + 2 < last;
    if (is_class ? is_in_class(c, next[1]) : is_range ? next[0] <= c && c <= next[2] : next[0] == c)
      return !is_negated;
    next += is_class ? 2 : is_range ? 3 : 1;
  }
  return is_negated;
}

/* Returns the end of the single-character item that starts at `item`. */
static const char *find_item_end(matcher *m, const char *item) {
  if (*item == '%' && item + 1 == m->pattern_end)
    luaL_error(m->L, "malformed pattern (ends with '%%')");
  if (*item != '[')
    return item + (*item == '%' ? 2 : 1);
  const char *first = item + 1 + (item[1] == '^');
  for (const char *next = first; next < m->pattern_end; next += *next == '%' ? 2 : 1)
    if (*next == ']' && next != first)
      return next + 1;
  luaL_error(m->L, "malformed pattern (missing ']')");
  return m->pattern_end;
}

static bool item_matches(matcher *m, const char *cursor, const char *item, const char *end) {
  matcher_add_work(m, (size_t)(end - item));
  if (cursor >= m->subject_end)
    return false;
  unsigned char c = (unsigned char)*cursor;
  if (*item == '%')
    return is_in_class(c, (unsigned char)item[1]);
  return *item == '[' ? is_in_set(c, item, end) : *item == '.' || *item == *cursor;
}

static const char *match(matcher *m, const char *cursor, const char *item);

/* Matches an item that ends at `quantifier`, and the rest of the pattern. */
static const char *match_repeated(matcher *m, const char *cursor, const char *item, const char *quantifier) {
  if (*quantifier == '-') {
    const char *result = match(m, cursor, quantifier + 1);
    while (!result && item_matches(m, cursor, item, quantifier))
      result = match(m, ++cursor, quantifier + 1);
    return result;
  }
  ptrdiff_t min_count = *quantifier == '+', max_count = *quantifier == '?' ? 1 : PTRDIFF_MAX, count = 0;
  while (count < max_count && item_matches(m, cursor + count, item, quantifier))
    count++;
  const char *result = nullptr;
  for (; !result && count >= min_count; count--)
    result = match(m, cursor + count, quantifier + 1);
  return result;
}

static const char *open_capture(matcher *m, const char *cursor, const char *item) {
  if (m->capture_count == MAX_CAPTURES)
    luaL_error(m->L, "too many captures");
  bool is_position = item[1] == ')';
  m->captures[m->capture_count++] = (capture){cursor, is_position ? CAPTURE_POSITION : CAPTURE_OPEN};
  const char *result = match(m, cursor, item + 1 + is_position);
  m->capture_count -= !result;
  return result;
}

static const char *close_capture(matcher *m, const char *cursor, const char *item) {
  for (int i = m->capture_count - 1; i >= 0; i--) {
    if (m->captures[i].length != CAPTURE_OPEN)
      continue;
    m->captures[i].length = cursor - m->captures[i].start;
    const char *result = match(m, cursor, item + 1);
    if (!result)
      m->captures[i].length = CAPTURE_OPEN;
    return result;
  }
  luaL_error(m->L, "invalid pattern capture");
  return nullptr;
}

static const char *skip_balanced(matcher *m, const char *cursor, const char *pair) {
  if (m->pattern_end - pair < 2)
    luaL_error(m->L, "malformed pattern (missing arguments to '%%b')");
  if (cursor >= m->subject_end || *cursor != pair[0])
    return nullptr;
  for (ptrdiff_t depth = 1; ++cursor < m->subject_end; matcher_add_work(m, 1)) {
    depth += *cursor == pair[1] ? -1 : *cursor == pair[0];
    if (depth == 0)
      return cursor + 1;
  }
  return nullptr;
}

static const char *skip_captured(matcher *m, const char *cursor, int number) {
  if (number < 1 || number > m->capture_count || m->captures[number - 1].length == CAPTURE_OPEN) {
    luaL_error(m->L, "invalid capture index %%%d", number);
    return nullptr;
  }
  capture previous = m->captures[number - 1];
  if (previous.length < 0 || previous.length > m->subject_end - cursor)
    return nullptr;
  matcher_add_work(m, (size_t)previous.length);
  return memcmp(previous.start, cursor, (size_t)previous.length) == 0 ? cursor + previous.length : nullptr;
}

static bool is_frontier(matcher *m, const char *cursor, const char *set, const char *end) {
  matcher_add_work(m, (size_t)(end - set));
  unsigned char previous = cursor == m->subject ? 0 : (unsigned char)cursor[-1];
  return !is_in_set(previous, set, end) && is_in_set((unsigned char)*cursor, set, end);
}

/* Iterates over the items that need no backtracking, and recurses at the first that does. */
static const char *match_items(matcher *m, const char *cursor, const char *item) {
  while (cursor && item < m->pattern_end) {
    matcher_add_work(m, 1);
    char class_letter = *item == '%' ? item[1] : '\0';
    const char *end = item + 2;
    if (*item == '(' || *item == ')')
      return (*item == '(' ? open_capture : close_capture)(m, cursor, item);
    if (*item == '$' && item + 1 == m->pattern_end)
      return cursor == m->subject_end ? cursor : nullptr;
    if (class_letter == 'b') {
      cursor = skip_balanced(m, cursor, item + 2);
      end += 2;
    } else if (class_letter == 'f') {
      if (item[2] != '[')
        luaL_error(m->L, "missing '[' after '%%f' in pattern");
      end = find_item_end(m, item + 2);
      cursor = is_frontier(m, cursor, item + 2, end) ? cursor : nullptr;
    } else if (class_letter >= '0' && class_letter <= '9') {
      cursor = skip_captured(m, cursor, class_letter - '0');
    } else {
      end = find_item_end(m, item);
      bool matches = item_matches(m, cursor, item, end),
           is_optional = *end == '*' || *end == '?' || *end == '-';
      if (matches && (is_optional || *end == '+'))
        return match_repeated(m, cursor, item, end);
      cursor = matches ? cursor + 1 : is_optional ? cursor : nullptr;
      end += is_optional;
    }
    item = end;
  }
  return cursor;
}

static const char *match(matcher *m, const char *cursor, const char *item) {
  if (++m->depth > MAX_DEPTH)
    luaL_error(m->L, "pattern too complex");
  const char *result = match_items(m, cursor, item);
  m->depth--;
  return result;
}

const char *matcher_match(matcher *m, const char *cursor) {
  m->depth = m->capture_count = 0;
  matcher_add_work(m, 1);
  return match(m, cursor, m->pattern);
}
