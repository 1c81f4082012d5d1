#!/bin/sh
# Runs a command as the four ranks of one job, and queues it again when its time runs out:
#
#     sbatch train.sbatch ./model train --data 'train/*' --steps 100000 --checkpoint-dir run
#
# Flags of sbatch override the lines below. For GPUs add --gpus-per-node, since --gpus-per-task hides cards from NCCL.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" "$@"
status=$?

# 128 + SIGUSR1: the ranks have saved a checkpoint, five minutes before the time limit.
if [ "$status" -eq 138 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
