// Configs as the planner changes and prints them.

#ifndef EPL_LIB_PLANNER_OPTIONS_H
#define EPL_LIB_PLANNER_OPTIONS_H

#include "epl/Support/Config.h"
#include "llvm/ADT/StringExtras.h"

namespace epl {

/// `config`, with these options of --parallelize ahead of it.
inline Config withOptions(const Config &config, llvm::StringRef options) {
  Config changed;
  llvm::cantFail(changed.addOptions(options));
  changed.addAll(config);
  return changed;
}

/// Under some options, the number of micro-batches changes the step itself.
inline bool dependsOnMicroBatches(const Config &config) {
  return config.get("communication.gradients_reduce_method") == "sum" ||
         config.get("batch_norm.statistics") == "local" ||
         config.get("batch_statistics") == "local";
}

/// Whether the planner may choose this key.
inline bool isOpen(const Config &config, llvm::StringRef key) {
  return !config.given().contains(key) &&
         !(key == "pipeline.num_micro_batch" && dependsOnMicroBatches(config));
}

/// The keys of `config` that say where work and memory go, as options.
inline std::string layoutOptions(const Config &config) {
  llvm::SmallVector<std::string> words;
  for (const ConfigKey &key : configKeys())
    if (key.name != "cluster.spec" && key.name != "auto.auto_parallel" &&
        config.given().contains(key.name) &&
        config.get(key.name) != key.defaultValue)
      words.push_back((key.name + "=" + config.get(key.name)).str());
  return llvm::join(words, " ");
}

} // namespace epl

#endif // EPL_LIB_PLANNER_OPTIONS_H
