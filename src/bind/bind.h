/* Shared declarations of the Lua binding. Each file bind/open_NAME.c defines bind_open_NAME, which adds its
 * functions to the table of `shears.core` on top of the stack.
 *
 * Any Lua call that allocates may longjmp, so C memory must have an owner on the Lua stack before such a
 * call: push an empty userdata first, then fill it. */
#pragma once

#include <lauxlib.h>
#include <lua.h>
#include <signal.h>

#include "tensor/tensor.h"

#define BIND_PART(name) void bind_open_##name(lua_State *L);
#include "generated/bind_parts.h"
#undef BIND_PART

/* Opens `shears.core`. */
int bind_open_core(lua_State *L);

/* The state of the library within one Lua state. */
typedef struct binding {
  context ctx;
  size_t memory_after_collection;
  size_t interceptor_count;  /* if not 0, the hook "intercept" may replace the calls of layer operators */
  bool is_tracing;           /* operator calls are reported to the tracer */
  size_t open_reserve_count; /* in a Lua state that the host created */
  int loading_depth;         /* the number of library modules being loaded */

  /* Set by an engine. `check_path` decides whether a file may be opened. */
  struct shears_engine *engine;
  shears_status (*check_path)(struct shears_engine *engine, const char *path, bool is_write);

  /* While interrupts are deferred, the signal handler only sets `has_interrupt`, which the script polls. */
  volatile sig_atomic_t defers_interrupts;
  volatile sig_atomic_t has_interrupt;
} binding;

/* Both require that `shears.core` is open. */
binding *bind_get_state(lua_State *L);
context *bind_get_context(lua_State *L);

/* Pushes `core.job`. Its field `locals` is a table that belongs to the running job. */
void bind_push_job(lua_State *L);

/* Registers and pushes the protected metatable of the userdata type `name`, "shears.TYPE", with `finalize` as
 * its __gc. Lua adds other metamethods with core.extend_metatable. */
void bind_new_metatable(lua_State *L, const char *name, lua_CFunction finalize);

/* Registers a type that has `close` as both __gc and __close. `methods` may be nullptr. Pushes nothing. */
void bind_define_closable(lua_State *L, const char *name, lua_CFunction close, const luaL_Reg *methods);

/* Pushes a zeroed userdata of the type `name`. */
void *bind_new_userdata(lua_State *L, const char *name, size_t size, int user_values);

/* ---- Errors. Messages start with the location of the innermost caller outside the library. ---- */

[[noreturn]] void bind_fail(lua_State *L, const char *format, ...) PRINTF_LIKE(2, 3);

/* Both raise the context's message, the second only on failure. `error_prefix` may be nullptr. For
 * SHEARS_ERROR_SCRIPT they rethrow the value on top of the stack. */
[[noreturn]] void bind_raise(lua_State *L, shears_status status, const char *error_prefix);

static inline void bind_check(lua_State *L, shears_status status, const char *error_prefix) {
  if (status != SHEARS_OK)
    bind_raise(L, status, error_prefix);
}

/* Raises "`error_prefix`: expected `expected`, got ...", describing the value at `index`. */
[[noreturn]] void bind_fail_expected(lua_State *L, int index, const char *error_prefix, const char *expected);

/* Pushes and returns a description of the value at `index`, such as "a float32 tensor of shape [2]". */
const char *bind_describe(lua_State *L, int index);

/* Pushes "file:line: " for the innermost caller outside the library, or "". */
void bind_push_location(lua_State *L);

/* Whether a frame, after lua_getinfo with "S", runs Lua code that is not part of the library. */
bool bind_is_script_frame(const lua_Debug *frame);

/* Calls the function registered with core.set_hook, with the arguments on top of the stack. */
void bind_call_hook(lua_State *L, const char *name, int argument_count, int result_count);

/* ---- Memory ---- */

/* Like luaL_checkstack, but reports a failed allocation as a memory error and not as a stack overflow. */
void bind_reserve_stack(lua_State *L, int count);

/* Call this after a large allocation, since the collector does not count the context's memory. It may run
 * finalizers. bind_register_tensor calls it. */
void bind_pace_collector(lua_State *L);

/* Collects garbage incrementally, so that a job can pause between steps. */
void bind_collect(lua_State *L);

/* If `status` is SHEARS_ERROR_MEMORY, collects garbage and returns whether that freed any context memory. */
bool bind_should_retry(lua_State *L, shears_status status);

/* Evaluates `expression` until it succeeds, and raises once bind_should_retry returns false. */
#define BIND_RETRY(L, expression, error_prefix)                                                              \
  do {                                                                                                       \
    shears_status retry_status = (expression);                                                               \
    if (retry_status == SHEARS_OK)                                                                           \
      break;                                                                                                 \
    if (!bind_should_retry(L, retry_status))                                                                 \
      bind_raise(L, retry_status, error_prefix);                                                             \
  } while (true)

/* ---- Tensors. A tensor has one userdata at a time, so it can be compared and used as a key. ---- */

/* Both return a borrowed reference. The first returns nullptr for any other value. */
tensor *bind_test_tensor(lua_State *L, int index);
tensor *bind_check_tensor(lua_State *L, int index, const char *error_prefix);

/* Pushes an empty tensor userdata and returns its handle, which owns the new tensor that the caller stores in
 * it. Then call bind_register_tensor with the userdata's index, before Lua code can access it. */
tensor **bind_reserve_tensor(lua_State *L);
void bind_register_tensor(lua_State *L, int index);

/* Replaces the empty userdata on top of the stack with that of `t`, or with nil for nullptr. Fetch `t` after
 * bind_reserve_tensor if a script's finalizer could release it. */
void bind_assign_tensor(lua_State *L, tensor *t);

/* Pushes a new dense tensor, uninitialized, or raises. */
tensor *bind_new_tensor(lua_State *L, shears_dtype dtype, shape s);

/* ---- Other values. Strings are never coerced to numbers. ---- */

int64_t bind_check_integer(lua_State *L, int index, const char *error_prefix);
double bind_check_number(lua_State *L, int index, const char *error_prefix);
shears_dtype bind_check_dtype(lua_State *L, int index, const char *error_prefix);

/* Accepts one integer or an array of integers, and does not validate them as a shape. */
shape bind_check_integers(lua_State *L, int index, const char *error_prefix);
void bind_push_shape(lua_State *L, shape s);

/* Pushes an array of `strings`, which ends with nullptr. A null `strings` is empty. */
void bind_push_strings(lua_State *L, const char *const strings[]);

/* Whether a view is nonempty, has no negative stride, and addresses only elements in [0, capacity). */
bool bind_is_view_in_bounds(shape s, shape strides, int64_t offset, int64_t capacity);

/* Both set a field of the table on top of the stack. A null `text` sets nil. */
void bind_set_text(lua_State *L, const char *key, const char *text);
void bind_set_integer(lua_State *L, const char *key, int64_t value);
