// Measures this machine, or a list of hosts, and prints a cluster spec.

#include "Collectives/MpiLibrary.h"
#include "Collectives/World.h"
#include "Launch/Mpirun.h"
#include "Measure.h"
#include "Support/Messages.h"
#include "Support/Processors.h"
#include "Support/Stopwatch.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <unistd.h>

using namespace epl::runtime;

namespace {

constexpr const char *usage =
    R"(Measures CPUs, and prints a file for cluster.spec.

  epl-probe                 this machine
  epl-probe --hosts A,B     these hosts and the network between them, through mpirun
  mpirun ... epl-probe      the same, with one rank on each host
  epl-probe --alone         this machine, even under a launcher
)";

std::string measureOwnCores() {
  startThreads(planThreads(discoverCpus(), std::nullopt));
  return epl::probe::measureHost();
}

std::string measureAsRank() {
  MpiLibrary mpi;
  int provided = 0, rank = 0, size = 0;
  mpi.check(mpi.initThread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided),
            "start");
  mpi.commRank(mpi.world, &rank);
  mpi.commSize(mpi.world, &size);
  auto gather = [&](std::string own, int bytes) {
    own.resize(bytes);
    std::string all(own.size() * size, '\0');
    mpi.check(mpi.allGather(own.data(), bytes, mpi.u8, all.data(), bytes,
                            mpi.u8, mpi.world),
              "reach the other hosts");
    return all;
  };
  auto seconds = [&](int bytes) {
    double least = HUGE_VAL;
    for (int run = 0; run < 5; ++run) {
      Stopwatch stopwatch;
      gather("", bytes);
      least = std::min(least, stopwatch.seconds());
    }
    return least;
  };
  constexpr int maxText = 4096, allBytes = 16 << 20;
  std::string text = gather(measureOwnCores(), maxText);
  std::erase(text, '\0');
  int part = allBytes / size;
  if (size > 1)
    text +=
        concat("network {\n  bandwidth: ", part * (size - 1.0) / seconds(part),
               "\n  latency: ", seconds(1), "\n}\n");
  mpi.check(mpi.finalize(), "finish");
  return rank == 0 ? "version: 1\n" + text : "";
}

[[noreturn]] void startOn(const std::string &hosts) {
  std::vector<std::string> words{findMpirun(), "--host",    hosts, "--map-by",
                                 "ppr:1:node", "--bind-to", "none"};
  if (geteuid() == 0)
    words.emplace_back("--allow-run-as-root");
  words.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  std::vector<char *> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  failWithErrno("cannot start", words[0]);
}

} // namespace

int main(int argc, char **argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "--hosts" && !words[1].starts_with('-'))
    startOn(words[1]);
  bool isAlone = words == std::vector<std::string>{"--alone"};
  if (!words.empty() && !isAlone) {
    bool asks = words[0] == "--help" || words[0] == "-h";
    std::fputs(usage, asks ? stdout : stderr);
    return asks ? 0 : 1;
  }
  bool isRank = !isAlone && Launcher::detect().kind == Launcher::Kind::Joinable;
  std::string text =
      isRank ? measureAsRank() : "version: 1\n" + measureOwnCores();
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    failWithErrno("cannot write", "standard output");
  return 0;
} catch (const std::exception &error) {
  printError(error.what());
  return 1;
}
