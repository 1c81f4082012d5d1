// The entry point of a compiled executable, and the only user of the generated
// object's symbols.

#include "epl/Runtime/Run.h"

int main(int argc, char **argv) {
  return epl::runtime::runExecutable({eplManifest, eplKernels, eplConstants},
                                     {argv, argv + argc});
}
