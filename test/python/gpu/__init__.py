"""The CUDA target, run under the emulator of test/emulator."""
