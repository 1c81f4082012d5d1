// Compiled in, since tests start jobs in a bare environment. Reports go to
// files, so that a test that expects a failure cannot hide one.

#include <sanitizer/asan_interface.h>
#include <sanitizer/ubsan_interface.h>
#include <stdlib.h>

#define LOG_PATH "log_path='" EPL_REPORTS "/report'"

// NOLINTBEGIN(readability-identifier-naming)

// Open MPI leaks, in plugins that it has unloaded by the end.
const char *__asan_default_options(void) {
  return LOG_PATH ":detect_leaks=0:handle_abort=1";
}

const char *__ubsan_default_options(void) {
  return LOG_PATH ":print_stacktrace=1";
}

// TSan cannot see how uninstrumented libraries order their own threads.
const char *__tsan_default_options(void) {
  return LOG_PATH ":ignore_noninstrumented_modules=1";
}

// NOLINTEND(readability-identifier-naming)

__attribute__((constructor)) static void adaptLibraries(void) {
  // Archer warns unless it finds that option in the environment too.
  setenv("TSAN_OPTIONS", "ignore_noninstrumented_modules=1", 0);
  // PMIx's default store needs one address in all ranks, which TSan has taken.
  setenv("PMIX_MCA_gds", "hash", 0);
}
