#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */
#include "os/fiber.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>

/* The sanitizers require a notification of each stack switch. */
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define IF_ASAN(statement) statement
#else
#define IF_ASAN(statement)
#endif
#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define IF_TSAN(statement) statement
#else
#define IF_TSAN(statement)
#endif

/* The usual size of a main thread's stack. Untouched pages use no physical memory. */
constexpr int STACK_SIZE = 8 << 20;
constexpr int GUARD_SIZE = 64 << 10;

typedef struct cpu_state {
  ucontext_t registers;
  const void *stack;
  size_t stack_size;
  void *asan_state, *tsan_state;
} cpu_state;

/* One mapping contains the guard pages, the stack and this struct, in that order. */
struct fiber {
  cpu_state callee, caller;
  void (*body)(void *data);
  void *data;
};

constexpr int MAPPING_SIZE = GUARD_SIZE + STACK_SIZE + sizeof(fiber);

/* Replaces swapcontext, on which AddressSanitizer prints a warning and clears the stack's shadow memory. */
static void swap_registers(ucontext_t *from, const ucontext_t *to) {
  volatile bool has_switched = false;
  (void)getcontext(from);
  if (has_switched)
    return;
  has_switched = true; // NOLINT(clang-analyzer-deadcode.DeadStores): getcontext returns a second time
  (void)setcontext(to);
}

static void switch_stack(cpu_state *from, cpu_state *to, [[maybe_unused]] bool is_final) {
  IF_ASAN(__sanitizer_start_switch_fiber(is_final ? nullptr : &from->asan_state, to->stack, to->stack_size));
  IF_TSAN(from->tsan_state = __tsan_get_current_fiber());
  IF_TSAN(__tsan_switch_to_fiber(to->tsan_state, 0));
  swap_registers(&from->registers, &to->registers);
  IF_ASAN(__sanitizer_finish_switch_fiber(from->asan_state, &to->stack, &to->stack_size));
}

/* makecontext passes only int arguments, so the fiber's address is split in two. */
static void run_fiber(unsigned high, unsigned low) {
  fiber *f = (fiber *)(uintptr_t)((uint64_t)high << 32 | low);
  IF_ASAN(__sanitizer_finish_switch_fiber(nullptr, &f->caller.stack, &f->caller.stack_size));
  f->body(f->data);
  switch_stack(&f->callee, &f->caller, true);
}

/* A separate function, because compilers assume that getcontext returns twice. */
static int capture_registers(ucontext_t *registers) {
  return getcontext(registers);
}

fiber *fiber_new(void (*body)(void *data), void *data) {
  char *mapping = mmap(nullptr, MAPPING_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return nullptr;
  char *stack = mapping + GUARD_SIZE;
  fiber *f = (fiber *)(void *)(stack + STACK_SIZE);
  *f = (fiber){.callee = {.stack = stack, .stack_size = STACK_SIZE}, .body = body, .data = data};
  if (mprotect(mapping, GUARD_SIZE, PROT_NONE) != 0 || capture_registers(&f->callee.registers) != 0) {
    (void)munmap(mapping, MAPPING_SIZE);
    return nullptr;
  }
  f->callee.registers.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
  uint64_t address = (uintptr_t)f;
  makecontext(&f->callee.registers, (void (*)(void))run_fiber, 2, (unsigned)(address >> 32),
              (unsigned)address);
  IF_TSAN(f->callee.tsan_state = __tsan_create_fiber(0));
  return f;
}

void fiber_free(fiber *f) {
  if (!f)
    return;
  char *stack = (char *)f - STACK_SIZE;
  IF_TSAN(__tsan_destroy_fiber(f->callee.tsan_state));
  IF_ASAN(__asan_unpoison_memory_region(stack, STACK_SIZE));
  (void)munmap(stack - GUARD_SIZE, MAPPING_SIZE);
}

void fiber_resume(fiber *f) {
  switch_stack(&f->caller, &f->callee, false);
}

void fiber_yield(fiber *f) {
  switch_stack(&f->callee, &f->caller, false);
}
