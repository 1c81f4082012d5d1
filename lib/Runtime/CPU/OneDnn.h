// What the library calls that use oneDNN's primitives share.

#ifndef EPL_LIB_RUNTIME_CPU_ONEDNN_H
#define EPL_LIB_RUNTIME_CPU_ONEDNN_H

#include <oneapi/dnnl/dnnl.hpp>

namespace epl::runtime::cpu {

inline const dnnl::engine &engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

inline dnnl::primitive_attr primitiveAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  return attributes;
}

} // namespace epl::runtime::cpu

#endif // EPL_LIB_RUNTIME_CPU_ONEDNN_H
