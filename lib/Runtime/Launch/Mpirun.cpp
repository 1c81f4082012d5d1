// Starting mpirun.

#include "Launch/Mpirun.h"

#include "Collectives/MpiLibrary.h"
#include "Support/File.h"
#include "Support/Messages.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <linux/memfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// The shared library built from LoopbackOnly.c travels inside the executable.
asm(".pushsection .rodata\n"
    "eplLoopbackOnlyBegin: .incbin \"" EPL_LOOPBACK_ONLY_LIBRARY "\"\n"
    "eplLoopbackOnlyEnd:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const std::byte eplLoopbackOnlyBegin[];
extern "C" [[gnu::visibility("hidden")]] const std::byte eplLoopbackOnlyEnd[];

namespace epl::runtime {
namespace {

void set(const char *name, const std::string &value) {
  setenv(name, value.c_str(), /*replace=*/1);
}

void setDefault(const char *name, const std::string &value) {
  setenv(name, value.c_str(), /*replace=*/0);
}

void preloadLoopbackOnly() {
  // It stays open, as mpirun and the ranks reach it through this process.
  auto library =
      static_cast<int>(syscall(SYS_memfd_create, "loopback-only", MFD_CLOEXEC));
  if (library < 0 ||
      !writeAll(library, {eplLoopbackOnlyBegin, eplLoopbackOnlyEnd}))
    failWithErrno("cannot create the library", "loopback-only");
  const char *others = std::getenv("LD_PRELOAD");
  set("LD_PRELOAD", concat(others != nullptr ? others : "", " /proc/", getpid(),
                           "/fd/", library));
}

/// Otherwise mpirun would take its hosts from the batch system.
void forgetAllocation() {
  std::vector<std::string> inherited;
  for (char **entry = environ; *entry != nullptr; ++entry)
    inherited.emplace_back(*entry, std::strcspn(*entry, "="));
  for (const std::string &name : inherited)
    if (name.starts_with("SLURM_") || name.starts_with("PBS_") ||
        (name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_")))
      unsetenv(name.c_str());
}

/// Keeps the job on this machine and its files in one folder.
void configureEnvironment(const std::string &folder) {
  set(scratchFolderVariable, scratchFolder());
  set(jobFolderVariable, folder);
  for (const char *name : {"TMPDIR", "PRTE_MCA_prte_tmpdir_base",
                           "OMPI_MCA_btl_sm_backing_directory"})
    set(name, folder);
  set("OMPI_MCA_pml", "ob1");
  set("OMPI_MCA_btl", "self,sm");
  set("OMPI_MCA_shmem", "mmap");
  setDefault("OMPI_MCA_osc_sm_backing_directory", folder);
  setDefault("OMPI_MCA_coll", "basic,libnbc,self,tuned");
  setDefault("OMPI_MCA_accelerator", "null");
  setDefault("OMPI_MCA_mpi_yield_when_idle", "1");
  setDefault("PMIX_MCA_gds", "hash");
  setDefault("NCCL_SOCKET_IFNAME", "lo");
  preloadLoopbackOnly();
}

bool isForwarded(std::string_view variable) {
  return variable == "LD_LIBRARY_PATH" ||
         std::ranges::any_of(
             std::array{"NCCL_", "CUDA_", "UCX_", "FI_"},
             [&](const char *prefix) { return variable.starts_with(prefix); });
}

pid_t spawn(const LocalJob &job, const std::string &hosts,
            const std::vector<std::string> &flags, int output, int errors) {
  forgetAllocation();
  // Open MPI does not start without these two.
  setDefault("HOME", job.folder);
  setDefault("PATH", "/usr/bin:/bin");
  // The ranks bind themselves, within the processors that the user allowed.
  std::vector<std::string> words{job.mpirun,  "-n",   concat(job.ranks),
                                 "--host",    hosts,  "--oversubscribe",
                                 "--bind-to", "none", "--stdin",
                                 "none"};
  words.insert(words.end(), flags.begin(), flags.end());
  if (geteuid() == 0)
    words.emplace_back("--allow-run-as-root");
  words.push_back(job.executable);
  std::vector<char *> argv;
  argv.reserve(words.size() + 1);
  for (std::string &word : words)
    argv.push_back(word.data());
  argv.push_back(nullptr);

  Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  pid_t parent = getpid();
  pid_t child = fork();
  if (child < 0)
    failWithErrno("cannot start", job.mpirun);
  if (child > 0)
    return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(nothing.get(), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(errors, STDERR_FILENO);
  // A batch system signals every process, and mpirun would then kill the ranks
  // before they have saved.
  sigset_t blocked;
  sigemptyset(&blocked);
  if (job.hosts.empty())
    sigaddset(&blocked, SIGTERM);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  if (getppid() == parent)
    execv(argv.front(), argv.data());
  perror(argv.front());
  _exit(1);
}

} // namespace

std::string findMpirun() {
  const char *searchPath = std::getenv("PATH");
  std::istringstream folders(
      concat(adoptBundledMpi("bin").value_or(EPL_MPI_BINARY_DIR), ":",
             searchPath != nullptr ? searchPath : ""));
  for (std::string folder; std::getline(folders, folder, ':');)
    if (std::string path = folder + "/mpirun"; access(path.c_str(), X_OK) == 0)
      return path;
  fail("several ranks need Open MPI's mpirun, which is not on the PATH");
}

pid_t startMpirun(const LocalJob &job) {
  configureEnvironment(job.folder);
  Descriptor log(open(mpirunLog(job.folder).c_str(),
                      O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!log)
    failWithErrno("cannot write", mpirunLog(job.folder));
  return spawn(job, concat("localhost:", job.ranks), {}, log.get(), log.get());
}

pid_t startMpirunOnHosts(const LocalJob &job, const Descriptor &errors) {
  // Linux takes no longer variable.
  constexpr size_t longest = 131'000;
  std::string arguments = encodeArguments(job.arguments);
  if (arguments.size() > longest)
    fail("with --hosts the arguments may have ", longest / 2,
         " bytes; put a pattern in quotes, so that the shell leaves it alone");
  set(argumentsVariable, arguments);
  // So that Open MPI's daemons notice a host that is cut off, and end.
  setDefault("PRTE_MCA_oob_tcp_keepalive_time",
             concat(std::clamp(static_cast<int>(job.timeout), 1, 7200)));
  setDefault("PRTE_MCA_oob_tcp_keepalive_intvl", "3");
  setDefault("PRTE_MCA_oob_tcp_keepalive_probes", "5");
  std::vector<std::string> flags{"--map-by", "slot",
                                 "-x",       argumentsVariable,
                                 "--wdir",   std::filesystem::current_path()};
  for (char **entry = environ; *entry != nullptr; ++entry)
    if (std::string name(*entry, std::strcspn(*entry, "=")); isForwarded(name))
      flags.insert(flags.end(), {"-x", name});
  return spawn(job, toString(job.hosts), flags, STDOUT_FILENO, errors.get());
}

std::string firstMessageOfMpi(std::istream &output) {
  constexpr size_t longest = 600;
  std::string text;
  // Rulers enclose each message.
  for (std::string word; text.size() < longest && output >> word;) {
    if (word.find("----") == std::string::npos)
      text += " " + word;
    else if (!text.empty())
      break;
  }
  return text.empty() ? text : "; Open MPI says:" + text;
}

} // namespace epl::runtime
