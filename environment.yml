# Everything that builds, tests and runs EPL. `tools/dev` creates it.
name: epl
channels:
  - conda-forge
dependencies:
  # Compiler
  - mlir=21.1.8
  - llvmdev=21.1.8
  - llvm-tools=21.1.8
  - clangxx=21.1.8
  - lld=21.1.8
  - clang-tools=21.1.8
  - compiler-rt=21.1.8
  - gxx=14
  - cmake
  - ninja
  - ccache
  - zlib
  - libxml2-devel
  # Runtime
  - openmpi
  - onednn
  - cli11
  - nlohmann_json
  # Python frontend
  - python=3.12
  - nanobind
  - numpy
  - safetensors
  - pytorch-cpu
  # Tests, examples and linters
  - lit
  - gtest
  - gmock
  - pytest
  - hypothesis
  - ruff
  - mypy
  - torchvision
  - transformers
  - scikit-learn
