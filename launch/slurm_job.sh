#!/usr/bin/env bash
# The batch script that slurm.sh submits. Slurm runs a copy, so it can source nothing.
#
#   slurm_job.sh MAX_FAILURES CACHE_DIRECTORY ISSNET_ARGUMENT...
set -uo pipefail

TRANSIENT_STATUS=75
PERMANENT_TASK_STATUS=254

max_failures=$1
[[ -z $2 ]] || export ISSNET_CACHE=$2
shift 2

job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
  # One task's SLURM_JOB_ID is also the array's, and would name all of its tasks.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  set -- "$@" --job="$SLURM_ARRAY_TASK_ID"
fi

# SLURM_RESTART_COUNT also counts time limits and preemptions, so failures are counted in a file
# next to the job's output.
failure_count_path=slurm-$job.failures
failure_count=0
if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -s $failure_count_path ]]; then
  failure_count=$(<"$failure_count_path")
fi

# Usage: run_task TRANSIENT_STATUS PERMANENT_TASK_STATUS ISSNET_ARGUMENT...
# srun returns the highest status of its tasks, so one task's permanent error would be hidden by
# the other tasks' status for a lost peer. It is therefore reported as a higher status.
# shellcheck disable=SC2317,SC2329 # called through `declare -f`
run_task() {
  trap : TERM # Slurm signals every process of the step, including issnet
  issnet --distributed=slurm "${@:3}"
  local status=$?
  ((status == 0 || status == $1 || status >= 128)) || status=$2
  exit "$status"
}

is_timed_out=false is_terminated=false
# Without --batch, scancel signals the tasks and not this shell.
trap 'is_timed_out=true; scancel --signal=TERM "$job"' USR1
# A cancellation or a preemption. Slurm signals the tasks, which need time to save, and requeues a
# preempted job by itself.
trap 'is_terminated=true' TERM

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 \
  bash -c "$(declare -f run_task); run_task \"\$@\"" issnet \
  "$TRANSIENT_STATUS" "$PERMANENT_TASK_STATUS" "$@" &
srun_pid=$!
while kill -0 "$srun_pid" 2>/dev/null; do
  wait "$srun_pid" # each signal ends a wait
done
wait "$srun_pid"
status=$?
((status != PERMANENT_TASK_STATUS)) || status=1

if $is_terminated; then
  exit "$status"
fi
rm -f "$failure_count_path"
if ((status == TRANSIENT_STATUS || status >= 128)); then
  if $is_timed_out; then
    scontrol requeue "$job"
  elif ((++failure_count >= max_failures)); then
    echo "Job $job stopped after $failure_count failures (--max-failures). The last status: $status." >&2
  elif echo "$failure_count" >"$failure_count_path"; then
    echo "Failure $failure_count of $max_failures: status $status. Requeuing job $job." >&2
    scontrol requeue "$job"
  fi
fi
exit "$status"
