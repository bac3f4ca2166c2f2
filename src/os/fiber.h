/* A function with a separate C stack, which can be suspended at any depth. Lua's coroutines cannot yield
 * across a C call, such as `require`, a link or an operator. */
#pragma once

typedef struct fiber fiber;

/* Returns nullptr if the stack cannot be mapped. */
fiber *fiber_new(void (*body)(void *data), void *data);

/* Accepts nullptr. A body that has started must have returned. */
void fiber_free(fiber *f);

/* Runs the body until it returns or calls fiber_yield. */
void fiber_resume(fiber *f);
void fiber_yield(fiber *f);
