/* An interruptible matcher for Lua patterns (reference manual, 6.4.1). Lua's matcher can backtrack for
 * exponential time without calling a hook. */
#pragma once

#include <lua.h>
#include <stddef.h>

constexpr int MAX_CAPTURES = 32;
constexpr int CAPTURE_OPEN = -1;
constexpr int CAPTURE_POSITION = -2;

typedef struct capture {
  const char *start;
  ptrdiff_t length; /* or CAPTURE_OPEN or CAPTURE_POSITION */
} capture;

typedef struct matcher {
  lua_State *L;
  const char *subject, *subject_end;
  const char *pattern, *pattern_end; /* both are Lua strings, so they are zero-terminated */
  size_t work;                       /* since the last preempt_check */
  int depth;
  int capture_count;
  capture captures[MAX_CAPTURES];
} matcher;

/* Returns the end of a match that begins at `cursor`, or nullptr. Raises on a malformed pattern. */
const char *matcher_match(matcher *m, const char *cursor);

/* Adds `work` examined characters. May pause, and raises if the job must stop. */
void matcher_add_work(matcher *m, size_t work);
