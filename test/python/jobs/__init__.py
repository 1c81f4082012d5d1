"""Long jobs: data, evaluation, checkpoints, hosts and failures."""
