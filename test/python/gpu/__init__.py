"""The CUDA target, run under the doubles of test/emulator."""
