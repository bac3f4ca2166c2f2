/* string.find, match, gmatch and gsub for the sandbox, on the interruptible matcher. */
#include <string.h>

#include "engine/internal.h"
#include "engine/matcher.h"

static void init_matcher(lua_State *L, matcher *m, int subject_index, int pattern_index) {
  size_t subject_size = 0, pattern_size = 0;
  m->L = L;
  m->subject = luaL_checklstring(L, subject_index, &subject_size);
  m->pattern = luaL_checklstring(L, pattern_index, &pattern_size);
  m->subject_end = m->subject + subject_size;
  m->pattern_end = m->pattern + pattern_size;
  m->work = 0;
  m->capture_count = 0;
}

static bool skip_anchor(matcher *m) {
  bool is_anchored = *m->pattern == '^';
  m->pattern += is_anchored;
  return is_anchored;
}

/* Converts the third argument to an offset, which may be past the end of the subject. */
static lua_Integer get_start_offset(const matcher *m) {
  lua_Integer position = luaL_optinteger(m->L, 3, 1), size = m->subject_end - m->subject;
  return position > 0 ? position - 1 : position == 0 || position < -size ? 0 : size + position;
}

/* In a pattern without captures, the whole match is the first. */
static void push_capture(const matcher *m, int index, const char *start, const char *end) {
  capture item = index < m->capture_count ? m->captures[index] : (capture){start, end - start};
  if (index > 0 && index >= m->capture_count)
    luaL_error(m->L, "invalid capture index %%%d in replacement string", index + 1);
  else if (item.length == CAPTURE_OPEN)
    luaL_error(m->L, "unfinished capture");
  else if (item.length == CAPTURE_POSITION)
    lua_pushinteger(m->L, item.start - m->subject + 1);
  else
    lua_pushlstring(m->L, item.start, (size_t)item.length);
}

static int push_captures(const matcher *m, int min_count, const char *start, const char *end) {
  int count = m->capture_count > min_count ? m->capture_count : min_count;
  luaL_checkstack(m->L, count, "too many captures");
  for (int i = 0; i < count; i++)
    push_capture(m, i, start, end);
  return count;
}

static const char *match_plain(matcher *m, const char *cursor) {
  size_t size = (size_t)(m->pattern_end - m->pattern);
  bool may_match = size <= (size_t)(m->subject_end - cursor) && (size == 0 || *cursor == *m->pattern);
  matcher_add_work(m, may_match ? 1 + size / 8 : 1);
  return may_match && memcmp(cursor, m->pattern, size) == 0 ? cursor + size : nullptr;
}

static bool is_literal(matcher *m) {
  for (const char *next = m->pattern; next < m->pattern_end; next++, matcher_add_work(m, 1))
    if (*next && strchr("^$*+?.([%-", *next))
      return false;
  return true;
}

static int search(lua_State *L, bool is_find) {
  matcher m;
  init_matcher(L, &m, 1, 2);
  bool is_plain = is_find && (lua_toboolean(L, 4) || is_literal(&m));
  bool is_anchored = !is_plain && skip_anchor(&m);
  for (lua_Integer offset = get_start_offset(&m); offset <= m.subject_end - m.subject; offset++) {
    const char *cursor = m.subject + offset,
               *end = is_plain ? match_plain(&m, cursor) : matcher_match(&m, cursor);
    if (end && !is_find)
      return push_captures(&m, 1, cursor, end);
    if (end) {
      lua_pushinteger(L, offset + 1);
      lua_pushinteger(L, end - m.subject);
      return 2 + push_captures(&m, 0, cursor, end);
    }
    if (is_anchored)
      break;
  }
  lua_pushnil(L);
  return 1;
}

static int find(lua_State *L) {
  return search(L, true);
}

static int match(lua_State *L) {
  return search(L, false);
}

/* The upvalues are the subject, the pattern, the next offset, and the end offset of the last match. */
static int next_match(lua_State *L) {
  matcher m;
  init_matcher(L, &m, lua_upvalueindex(1), lua_upvalueindex(2));
  lua_Integer last_end = lua_tointeger(L, lua_upvalueindex(4));
  for (lua_Integer offset = lua_tointeger(L, lua_upvalueindex(3)); offset <= m.subject_end - m.subject;
       offset++) {
    const char *end = matcher_match(&m, m.subject + offset);
    if (!end || end - m.subject == last_end)
      continue;
    lua_pushinteger(L, end - m.subject);
    lua_copy(L, -1, lua_upvalueindex(3));
    lua_replace(L, lua_upvalueindex(4));
    return push_captures(&m, 1, m.subject + offset, end);
  }
  return 0;
}

static int gmatch(lua_State *L) {
  matcher m;
  init_matcher(L, &m, 1, 2);
  lua_Integer offset = get_start_offset(&m);
  lua_settop(L, 2);
  lua_pushinteger(L, offset);
  lua_pushinteger(L, -1);
  lua_pushcclosure(L, next_match, 4);
  return 1;
}

constexpr int REPLACEMENT = 3;

static void add_template(matcher *m, luaL_Buffer *result, const char *start, const char *end) {
  size_t size = 0;
  const char *text = lua_tolstring(m->L, REPLACEMENT, &size);
  for (size_t i = 0; i < size; i++, matcher_add_work(m, 1)) {
    bool is_escaped = text[i] == '%';
    i += is_escaped;
    if (!is_escaped || text[i] == '%') {
      luaL_addchar(result, text[i]);
    } else if (text[i] == '0') {
      luaL_addlstring(result, start, (size_t)(end - start));
    } else if (text[i] >= '1' && text[i] <= '9') {
      push_capture(m, text[i] - '1', start, end);
      luaL_addvalue(result);
    } else {
      luaL_error(m->L, "invalid use of '%%' in replacement string");
    }
  }
}

static void add_replacement(matcher *m, luaL_Buffer *result, const char *start, const char *end) {
  lua_State *L = m->L;
  if (lua_isstring(L, REPLACEMENT)) {
    add_template(m, result, start, end);
    return;
  }
  if (lua_istable(L, REPLACEMENT)) {
    push_capture(m, 0, start, end);
    lua_gettable(L, REPLACEMENT);
  } else {
    lua_pushvalue(L, REPLACEMENT);
    lua_call(L, push_captures(m, 1, start, end), 1);
  }
  if (!lua_toboolean(L, -1)) {
    lua_pop(L, 1);
    luaL_addlstring(result, start, (size_t)(end - start));
  } else if (lua_isstring(L, -1)) {
    luaL_addvalue(result);
  } else {
    luaL_error(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
  }
}

static int gsub(lua_State *L) {
  matcher m;
  init_matcher(L, &m, 1, 2);
  luaL_argexpected(
      L, lua_isstring(L, REPLACEMENT) || lua_istable(L, REPLACEMENT) || lua_isfunction(L, REPLACEMENT),
      REPLACEMENT, "string/function/table");
  lua_Integer max_count = luaL_optinteger(L, 4, LUA_MAXINTEGER), count = 0;
  bool is_anchored = skip_anchor(&m);
  luaL_Buffer result;
  luaL_buffinit(L, &result);
  const char *cursor = m.subject, *last_end = nullptr;
  while (count < max_count) {
    const char *end = matcher_match(&m, cursor);
    if (end && end != last_end) {
      add_replacement(&m, &result, cursor, end);
      cursor = last_end = end;
      count++;
    } else if (cursor < m.subject_end) {
      luaL_addchar(&result, *cursor++);
    } else {
      break;
    }
    if (is_anchored)
      break;
  }
  luaL_addlstring(&result, cursor, (size_t)(m.subject_end - cursor));
  luaL_pushresult(&result);
  lua_pushinteger(L, count);
  return 2;
}

void patterns_set_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"find", find}, {"match", match}, {"gmatch", gmatch}, {"gsub", gsub}, {},
  };
  luaL_setfuncs(L, functions, 0);
}
