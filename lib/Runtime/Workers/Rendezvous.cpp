// Each process calls process 0 until it answers, and says who it is and where
// it listens. Once all have, process 0 sends them that list, and each calls
// those before it. Every call begins with the job's identity.

#include "Workers/Rendezvous.h"

#include "Collectives/Network.h"
#include "Support/Messages.h"
#include "Support/Stopwatch.h"

#include <nlohmann/json.hpp>

#include <unistd.h>

namespace epl::runtime {
namespace {

using nlohmann::json;
using Event = Sockets::Event;

constexpr double redialSeconds = 0.2;
/// For a call that gets no answer at all, as from a host that is still booting.
constexpr double ringingSeconds = 5;
/// Process 0 is the first to run out of time, and tells the others why.
constexpr double graceSeconds = 2;

class Rendezvous {
public:
  Rendezvous(Sockets &sockets, const Invitation &given)
      : sockets(sockets), given(given), peers(given.names.size()),
        greetings(peers.size()), hasMet(peers.size()) {
    hasMet[given.process] = true;
  }

  std::vector<Peer> run() {
    if (given.own)
      listenOn(*given.own);
    if (given.process == 0)
      gatherAll();
    else
      joinFirst();
    for (size_t process = 0; process < peers.size(); ++process)
      peers[process].whereabouts = {greetings[process].at("host_name"),
                                    greetings[process].at("processors")};
    sockets.shutOutStrangers();
    return peers;
  }

private:
  /// False if time runs out first.
  template <typename Condition>
  bool waitUntil(Condition isMet) {
    while (!isMet()) {
      if (clock.seconds() > deadline)
        return false;
      sockets.poll();
      if (std::optional<Event> event = sockets.nextEvent())
        handle(*event);
      else
        usleep(3000);
    }
    return true;
  }

  bool hasMetAll() const { return std::ranges::count(hasMet, false) == 0; }

  // A platform may register a worker's name only after it has started it.
  void listenOn(const Endpoint &endpoint) {
    std::vector<Endpoint> addresses;
    for (; (addresses = resolve(endpoint)).empty(); usleep(200'000))
      if (clock.seconds() > deadline)
        fail("cannot listen on ", endpoint.describe(),
             ": no host has that name");
    std::string problem;
    for (const Endpoint &address : addresses) {
      std::string error = sockets.listen(address);
      if (error.empty()) {
        listening = sockets.listeningEndpoint();
        return;
      }
      problem = problem.empty() ? error : problem;
    }
    fail("cannot listen on ", endpoint.describe(), ": ", problem);
  }

  json greeting() const {
    return {{"identity", given.identity},
            {"process", given.process},
            {"address", listening->host},
            {"port", listening->port},
            {"host_name", given.whereabouts.hostName},
            {"processors", given.whereabouts.processors}};
  }

  void gatherAll() {
    greetings[0] = greeting();
    bool isWhole = waitUntil([&] { return hasMetAll(); });
    std::string error = describeMissing("joined the job");
    // Debian's /etc/hosts gives a machine's own name such an address.
    if (listening->host != given.first.host &&
        (listening->host.starts_with("127.") || listening->host == "::1"))
      error += concat(", or give the first worker's address, since its name ",
                      quote(given.first.host), " leads it to listen on ",
                      listening->describe(), ", which no other host can reach");
    json answer = isWhole ? json{{"list", greetings}} : json{{"error", error}};
    std::string text = answer.dump();
    for (const Peer &peer : peers)
      if (peer.link)
        peer.link->sendText(text);
    if (!isWhole)
      throw LostRank(error);
  }

  void joinFirst() {
    std::shared_ptr<Link> &link = peers[0].link;
    size_t calls = 0;
    double lastCall = -ringingSeconds;
    auto callUntilListed = [&] {
      double waited = clock.seconds() - lastCall;
      if (!hasMet[0] && waited >= (link ? ringingSeconds : redialSeconds)) {
        drop(0);
        if (std::vector<Endpoint> all = resolve(given.first); !all.empty())
          call(0, all[calls++ % all.size()]);
        lastCall = clock.seconds();
      }
      return isListed;
    };
    if (!waitUntil(callUntilListed))
      throw LostRank(concat(given.names[0], " has not answered for ",
                            given.timeout, " s; see --timeout"));
    deadline = clock.seconds() + given.timeout + graceSeconds;
    for (int process = 1; process < given.process; ++process)
      call(process,
           {greetings[process].at("address"), greetings[process].at("port")});
    if (!waitUntil([&] { return hasMetAll(); }))
      throw LostRank(describeMissing("connected to this one"));
  }

  void call(int process, const Endpoint &endpoint) {
    peers[process].link = sockets.dial(endpoint);
    peers[process].link->peer = process;
  }

  void drop(int process) {
    hasMet[process] = false;
    if (std::shared_ptr<Link> link = std::exchange(peers[process].link, {})) {
      link->peer = -1;
      link->close();
    }
  }

  std::string describeMissing(const char *what) const {
    constexpr size_t maxNames = 8;
    std::vector<std::string> missing;
    for (size_t process = 0; process < peers.size(); ++process)
      if (!hasMet[process] &&
          (missing.empty() || missing.back() != given.names[process]))
        missing.push_back(given.names[process]);
    std::string text;
    for (size_t i = 0; i < std::min(missing.size(), maxNames); ++i)
      text += (i == 0 ? "" : ", ") + missing[i];
    if (missing.size() > maxNames)
      text += concat(" and ", missing.size() - maxNames, " more");
    return concat(text, missing.size() == 1 ? " has not " : " have not ", what,
                  " after ", given.timeout, " s; see --timeout");
  }

  void handle(const Event &event) {
    int process = event.link->peer;
    try {
      if (event.kind == Event::Kind::Text && process < 0)
        answerCaller(event.link, json::parse(event.text));
      else if (event.kind == Event::Kind::Text && process < given.process)
        hearAnswer(process, json::parse(event.text, nullptr, false));
      else if (event.kind == Event::Kind::Connected && process >= 0)
        greet(*event.link);
      else if (event.kind == Event::Kind::Closed && process >= 0)
        lose(process);
    } catch (const json::exception &) {
      event.link->close();
    }
  }

  void greet(Link &link) {
    if (!listening)
      listenOn({link.localEndpoint().host});
    link.sendText(greeting().dump());
    if (link.peer != 0)
      return;
    hasMet[0] = true;
    if (!std::exchange(hasReachedFirst, true))
      deadline = clock.seconds() + given.timeout + graceSeconds;
  }

  /// Until the list is out, a worker that is restarted can still take its
  /// place.
  void lose(int process) {
    if (isListed)
      throw LostRank(given.names[process] +
                     " left, or cannot be reached, while the job was forming");
    drop(process);
  }

  void answerCaller(const std::shared_ptr<Link> &link, const json &said) {
    constexpr std::array parts{"EPL_JOB_TOKEN, run id or number of workers",
                               "executable", "flags"};
    auto identity = said.at("identity").get<JobIdentity>();
    if (size_t part = std::ranges::mismatch(identity, given.identity).in1 -
                      identity.begin();
        part < parts.size()) {
      std::string reason = concat("the two differ in their ", parts[part]);
      if (refusals.insert(part).second)
        printNote("a worker of another job was turned away: " + reason);
      return refuse(*link, "it is of another job, as " + reason);
    }
    int process = said.at("process");
    if (process <= given.process || process >= std::ssize(peers))
      return refuse(*link, "it has the same place in the job");
    // The earlier one may be a process that has died unnoticed.
    if (peers[process].link)
      refuse(*peers[process].link, "another process has taken its place");
    drop(process);
    link->peer = process;
    link->admit();
    peers[process].link = link;
    hasMet[process] = true;
    if (given.process == 0)
      greetings[process] = said;
    else
      link->sendText(json{{"welcome", true}}.dump());
  }

  static void refuse(Link &link, const std::string &reason) {
    link.sendText(json{{"refusal", reason}}.dump());
  }

  /// A peer that has met all others may already send other texts.
  void hearAnswer(int process, const json &said) {
    if (said.contains("refusal"))
      fail(given.names[process], " has turned this worker away: ",
           said["refusal"].get<std::string>());
    if (said.contains("error"))
      throw LostRank(said["error"].get<std::string>());
    if (said.contains("welcome"))
      hasMet[process] = true;
    if (said.contains("list") && said["list"].size() == peers.size()) {
      greetings = said["list"].get<std::vector<json>>();
      isListed = true;
    }
  }

  Sockets &sockets;
  const Invitation &given;
  RunningClock clock;
  double deadline = given.timeout;
  std::optional<Endpoint> listening;
  /// All three are by process.
  std::vector<Peer> peers;
  std::vector<json> greetings;
  std::vector<bool> hasMet;
  bool hasReachedFirst = false;
  bool isListed = false;
  std::set<size_t> refusals;
};

} // namespace

std::vector<Peer> meetPeers(Sockets &sockets, const Invitation &invitation) {
  return Rendezvous(sockets, invitation).run();
}

} // namespace epl::runtime
