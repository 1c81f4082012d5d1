"""ZeRO, mixed precision, recomputation and offload."""
