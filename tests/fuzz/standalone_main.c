/* The harness without libFuzzer, for any compiler. Run it from the project root:
 *
 *     fuzz_standalone PARSER            run a fixed sequence of mutations of the seeds
 *     fuzz_standalone PARSER FILE...    run these files, and print each result
 */
#include <stdio.h>

#include "harness.h"

int main(int argc, char **argv) {
  if (argc < 2) {
    (void)fputs("usage: fuzz_standalone PARSER [FILE...]\n", stderr);
    return 2;
  }
  lua_State *L = harness_open(argv[1], nullptr);
  if (argc == 2)
    harness_call(L, "run_seeded", 0, 0);
  for (int i = 2; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    harness_call(L, "replay", 1, 0);
  }
  return 0;
}
