// Programs for different input shapes, laid out over one state and one arena.

#ifndef EPL_RUNTIME_SERVE_VARIANTS_H
#define EPL_RUNTIME_SERVE_VARIANTS_H

#include "epl/Runtime/Program.h"

#include <deque>
#include <set>

namespace epl::runtime {

/// The arena holds the first program's state, then each program's constants,
/// and then the memory in which any one of them runs. Adding a program rewrites
/// the offsets of all.
class Variants {
public:
  explicit Variants(Program &first);

  /// False if the program divides the state or the ranks in another way.
  /// `ownConstants` names the state that it does not share.
  bool canAdd(const Program &program,
              const std::set<std::string> &ownConstants) const;
  void add(Program program, std::set<std::string> ownConstants);

  size_t size() const { return members.size(); }
  const Program &operator[](size_t index) const {
    return *members.at(index).program;
  }
  const std::set<std::string> &ownConstantsOf(size_t index) const {
    return members.at(index).ownConstants;
  }

  /// One with the whole arena and the functions of all, to size a device by.
  Program merge() const;

private:
  struct Member {
    Program *program;
    /// With the offsets that the compiler chose.
    Program compiled;
    std::set<std::string> ownConstants;
  };

  void layOut(size_t stage);

  std::deque<Program> added;
  std::deque<Member> members;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_SERVE_VARIANTS_H
