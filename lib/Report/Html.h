// The report as one page, with no script and nothing to fetch.

#ifndef EPL_LIB_REPORT_HTML_H
#define EPL_LIB_REPORT_HTML_H

#include "Layouts.h"
#include "Planner/Figures.h"

namespace epl {

std::string asHtml(const Figures &figures,
                   llvm::ArrayRef<TensorLayout> tensors);

} // namespace epl

#endif // EPL_LIB_REPORT_HTML_H
