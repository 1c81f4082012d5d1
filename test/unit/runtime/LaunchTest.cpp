// Starting ranks, and what is left when a job is cut short.

#include "Support/Messages.h"
#include "ToyFixture.h"

#include <csignal>
#include <fcntl.h>
#include <thread>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;

/// The process and its descendants, parents first.
std::vector<pid_t> familyOf(pid_t root) {
  std::multimap<pid_t, pid_t> children;
  for (const auto &entry : fs::directory_iterator("/proc")) {
    std::string status = readText(entry.path() / "stat");
    if (std::isdigit(entry.path().filename().c_str()[0]) != 0 &&
        status.find(") ") != std::string::npos)
      children.emplace(std::stoi(status.substr(status.rfind(") ") + 4)),
                       std::stoi(status));
  }
  std::vector<pid_t> family{root};
  for (size_t i = 0; i < family.size(); ++i)
    for (auto [child, end] = children.equal_range(family[i]); child != end;
         ++child)
      family.push_back(child->second);
  return family;
}

std::string variableOf(pid_t process, const std::string &name) {
  std::ifstream file(concat("/proc/", process, "/environ"));
  for (std::string entry; std::getline(file, entry, '\0');)
    if (entry.starts_with(name + "="))
      return entry.substr(name.size() + 1);
  return "";
}

bool isRunning(pid_t process) {
  return !readText(concat("/proc/", process, "/cmdline")).empty();
}

template <typename Condition>
bool eventually(Condition isMet) {
  for (int attempt = 0; attempt < 6000 && !isMet(); ++attempt)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return isMet();
}

class Launch : public Toy {
protected:
  enum Member : uint8_t { Launcher, Supervisor, Mpirun, SomeRank };

  std::vector<pid_t> startEndlessJob(int ranks) {
    fs::remove("stderr");
    pid_t launcher = start(ranks, {"train", "--data", "data", "--steps",
                                   "1000000000000", "--save", "out"});
    EXPECT_TRUE(eventually([] {
      return readText("stderr").find("step 1/") != std::string::npos;
    })) << readText("stderr");
    return familyOf(launcher);
  }

  void checkKill(Member victim, int signal, int status,
                 const std::string &message) {
    std::vector<pid_t> family = startEndlessJob(2);
    EXPECT_EQ(family.size(), 5U);
    std::string jobFolder = variableOf(family.back(), "EPL_JOB_FOLDER");
    EXPECT_TRUE(fs::exists(jobFolder));
    kill(family.at(victim), signal);
    EXPECT_EQ(finish(family[Launcher]), status);
    EXPECT_TRUE(
        eventually([&] { return std::ranges::none_of(family, isRunning); }));
    err = readText("stderr");
    EXPECT_THAT(errorLines(), testing::MatchesRegex("error: " + message));
    EXPECT_FALSE(fs::exists(jobFolder));
    EXPECT_FALSE(fs::exists("out"));
    for (pid_t process : family)
      EXPECT_FALSE(fs::exists(
          concat("/dev/shm/__KMP_REGISTERED_LIB_", process, "_", getuid())));
  }
};

TEST_F(Launch, AStoppedLauncherTakesTheJobAlong) {
  checkKill(Launcher, SIGINT, -SIGINT, "stopped by SIGINT");
  checkKill(Launcher, SIGKILL, -SIGKILL,
            "stopped, because the process that started the ranks was killed");
}

TEST_F(Launch, AnyOtherDeathEndsTheJob) {
  checkKill(SomeRank, SIGKILL, 1, "rank [01] was killed by SIGKILL[^\n]*");
  checkKill(Mpirun, SIGKILL, 1, "mpirun was killed by SIGKILL");
  checkKill(Supervisor, SIGKILL, 1,
            "the ranks' supervisor was killed by SIGKILL");
}

TEST_F(Launch, OneRankStandsAlone) {
  std::vector<pid_t> family = startEndlessJob(1);
  EXPECT_EQ(family.size(), 1U);
  EXPECT_THAT(readText(concat("/proc/", family[0], "/maps")),
              testing::Not(HasSubstr("libmpi")));
  kill(family[0], SIGTERM);
  EXPECT_EQ(finish(family[0]), -SIGTERM);
  EXPECT_EQ(errorLines(), "error: stopped by SIGTERM");
}

TEST_F(Launch, SocketsStayOnLoopback) {
  std::vector<pid_t> family = startEndlessJob(2);
  std::string sockets;
  std::error_code ignored;
  for (pid_t process : family)
    for (const auto &entry :
         fs::directory_iterator(concat("/proc/", process, "/fd")))
      sockets += fs::read_symlink(entry, ignored);
  std::vector<std::string> addresses;
  std::istringstream table(readText("/proc/net/tcp") +
                           readText("/proc/net/tcp6"));
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::vector<std::string> fields(std::istream_iterator<std::string>(words),
                                    {});
    if (sockets.find("socket:[" + fields.at(9) + "]") != std::string::npos)
      addresses.push_back(fields[1]);
  }
  kill(family[Launcher], SIGTERM);
  EXPECT_EQ(finish(family[Launcher]), -SIGTERM);
  EXPECT_FALSE(addresses.empty());
  EXPECT_THAT(addresses, testing::Each(testing::MatchesRegex(
                             "(0100007F|0{24}01000000):....")));
}

TEST_F(Launch, AnOddPathAndATerminal) {
  command = {folder / "my model: --mca"};
  fs::copy_file(findToy(EPL_TOY_PROGRAM), command.front());
  Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  ASSERT_TRUE(terminal && unlockpt(terminal.get()) == 0);
  int status =
      finish(start(2, {"train", "--data", "data"}, ptsname(terminal.get())));
  std::string shown(4096, '\0');
  shown.resize(
      std::max<ssize_t>(0, read(terminal.get(), shown.data(), shown.size())));
  EXPECT_EQ(status, 0) << shown;
  EXPECT_THAT(shown, HasSubstr("####] step 2/2  loss"));
}

TEST_F(Launch, AFailureInsideMpiIsRetold) {
  environment = {"OMPI_MCA_coll=self"};
  EXPECT_THAT(failure(2, {"train", "--data", "data"}),
              testing::MatchesRegex(
                  "error: rank [01] ended early; Open MPI says: [^\n]*"));
}

TEST_F(Launch, OtherLaunchersAreChecked) {
  Words train{"train", "--data", "data"};
  environment = {"OMPI_COMM_WORLD_SIZE=3", "OMPI_COMM_WORLD_RANK=0"};
  EXPECT_THAT(
      failure(2, train),
      HasSubstr("started 3 ranks, but this executable was compiled for 2"));
  EXPECT_THAT(
      failure(1, train),
      HasSubstr("started 3 ranks, but this executable was compiled for 1"));
  environment = {"PMI_SIZE=2", "PMI_RANK=0"};
  EXPECT_THAT(failure(2, train), HasSubstr("cannot join the launcher"));
  environment = {"SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID=1"};
  EXPECT_EQ(failure(2, train), "");
}

} // namespace

} // namespace epl::runtime
