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
  - gxx=14.4
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - zlib=1.3
  - libxml2-devel=2.15
  # Runtime
  - openmpi=5.0
  - onednn=3.13
  - cli11=2.7
  - nlohmann_json=3.12
  - libprotobuf=7.35
  - libarrow=25.0
  - libparquet=25.0
  - libuv=1.52
  # Python frontend
  - python=3.12
  - nanobind=2.12
  - numpy=2.5
  - safetensors=0.8
  - pytorch-cpu=2.13
  - scikit-build-core=1.1
  # Tests, examples and linters
  - lit=22.1
  - gtest=1.17
  - gmock=1.17
  - pytest=9.1
  - pytest-xdist=3.8
  - ruff=0.16
  - mypy=1.20
  - torchvision=0.28
  - transformers=5.17
  - accelerate=1.13
  - pyarrow-core=25.0
  - scikit-learn=1.9
  - pip
  # conda-forge lacks these, lags behind, or builds them with another Protobuf than its PyTorch.
  - pip:
      - expecttest==0.3.*  # PyTorch's test samples import it.
      - nvidia-cudnn-frontend==1.35.*  # Headers for the CUDA runtime.
      - onnx==1.24.*
      - peft==0.22.*
      - tensorboard==2.22.*
