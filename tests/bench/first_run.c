/* A minimal host: opens a plan with one input and one output, runs it once on ones, and prints the first
 * output and the process's status, which includes its peak memory. */
#include <shears/runtime.h>
#include <stdio.h>

constexpr int MAX_FLOATS = 4096;

int main(int argc, char *argv[]) {
  static char memory[1 << 20];
  static float input[MAX_FLOATS], output[MAX_FLOATS];
  shears_plan *plan = nullptr;
  shears_session *session = nullptr;
  if (argc != 2 || shears_plan_open(argv[1], nullptr, &plan, nullptr) != SHEARS_OK ||
      shears_plan_input_count(plan) != 1 || shears_plan_output_count(plan) != 1 ||
      shears_plan_input(plan, 0)->size > sizeof input || shears_plan_output(plan, 0)->size > sizeof output)
    return 1;
  for (int i = 0; i < MAX_FLOATS; i++)
    input[i] = 1;
  if (shears_session_init(plan, memory, sizeof memory, &session) != SHEARS_OK ||
      shears_session_run(session, (const void *[]){input}, (void *[]){output}, 1) != SHEARS_OK)
    return 1;
  printf("%g\n", output[0]);
  (void)fflush(stdout);

  FILE *status = fopen("/proc/self/status", "r");
  for (char line[256]; status && fgets(line, sizeof line, status);)
    (void)fputs(line, stdout);
  shears_plan_close(plan);
  return status && fclose(status) == 0 ? 0 : 1;
}
