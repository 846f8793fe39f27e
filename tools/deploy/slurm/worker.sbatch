#!/bin/sh
# One worker on one GPU, as a job that may be preempted, cancelled or timed out at any moment.
#
#   export KERNQ_ENDPOINT=tcp://queue-host:7447 KERNQ_KEY=$HOME/worker.key
#   sbatch --array=1-8 worker.sbatch [WORKER OPTION...]
#
# Slurm sends SIGTERM before it ends a job, which drains the worker. The signal below does the same
# ahead of the time limit; set it above your longest job.

#SBATCH --job-name=kernq-worker
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

: "${KERNQ_ENDPOINT:?must name the broker, such as tcp://queue-host:7447}"

# Slurm shows the job only its own GPU. Naming it makes a missing one an error, not a CPU worker.
exec kernq worker --device "${KERNQ_DEVICE:-cuda:0}" "$@"
