/* The entry point of the `shears` command. lua/shears/cli/ parses the arguments. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/interpreter.h"
#include "op/blas.h"
#include "os/process.h"

static void configure_blas(char *const argv[]) {
  /* On a processor newer than itself, OpenBLAS may fall back to its SSE3 kernels. It reads the variable that
   * overrides this when it is loaded, so the program has to restart. */
  if (!getenv("OPENBLAS_CORETYPE") && isa_is_available(ISA_AVX2) &&
      strcmp(blas_get_core_name(), "Prescott") == 0)
    process_restart_with_variable(argv, "OPENBLAS_CORETYPE", "Haswell");
  /* The matrices are too small to benefit from threads, and one thread makes sums reproducible. */
  if (!getenv(BLAS_THREADS_VARIABLE))
    blas_set_thread_count(1);
}

int main(int argc, char *argv[]) {
  if (!process_prepare()) {
    (void)fputs("shears: out of memory: the limit on address space is too low for the stack\n", stderr);
    return EXIT_FAILURE;
  }
  configure_blas(argv);
  int exit_status = interpreter_run(argc, argv, process_get_memory_size());
  if (fflush(stdout) != 0 || ferror(stdout)) {
    (void)fputs("shears: cannot write to standard output\n", stderr);
    exit_status = EXIT_FAILURE;
  }
  /* Terminating by the signal makes a calling shell stop its loop too. */
  int signal_number = interpreter_get_signal();
  if (signal_number != 0 && (signal_number != SIGINT || exit_status != EXIT_SUCCESS))
    (void)raise(signal_number);
  return exit_status;
}
