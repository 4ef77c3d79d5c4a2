#!/usr/bin/env bash
# Submits issnet to Slurm, one task for each GPU. Tested against a fake Slurm, never on a cluster.
#
#   launch/slurm.sh [OPTION ...] -- ISSNET_ARGUMENT ...
#
#   --nodes=1   --gpus=1 (on each node; 0 is one task on its CPUs)   --cpus=8 (for each task)
#   --time=24:00:00   --partition=NAME   --account=NAME   --memory=SIZE (on each node)
#   --array     for a study: each of its jobs is a task of an array, and gets all of the above
#   --dry-run   print the command, and submit nothing
#   --cache=DIR        ISSNET_CACHE on each node
#   --max-failures=N   transient failures that end the job; each earlier one requeues it (default: 5)
#
# Run it in the environment where issnet is installed. Three minutes before the time limit the job
# saves and requeues itself, so a run may be longer than --time. It also resumes after preemption.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes=1 gpus=1 cpus=8 time=24:00:00 partition='' account='' memory='' array=false
cache='' max_failures=5
parse_options 'nodes gpus cpus time partition account memory cache max-failures' array "${@:---help}"
validate_resumable_arguments
require_options gpus max_failures
validate_nonnegative_integers gpus
validate_positive_integers max_failures

# GPUs are requested per node, not per task: JAX selects each task's GPU among all of the node's.
flags=(--job-name=issnet --nodes="$nodes" --cpus-per-task="$cpus" --time="$time")
flags+=(--ntasks-per-node="$((gpus ? gpus : 1))" --requeue --open-mode=append --signal=B:USR1@180)
((gpus == 0)) || flags+=(--gpus-per-node="$gpus")
flags+=(${partition:+"--partition=$partition"} ${account:+"--account=$account"})
flags+=(${memory:+"--mem=$memory"})

submit_job() {
  run_command sbatch "${flags[@]}" "$@" "$LAUNCH_DIRECTORY/slurm_job.sh" "$max_failures" "$cache" \
    "${arguments[@]}"
}

if ! $array; then
  submit_job
  exit
fi

# One array for the jobs without a dependency, and one for the dependents of each job.
if has_argument --job; then
  exit_with_usage_error "--array submits every job. Omit --job."
fi
job_table=$(issnet "${arguments[@]}" --jobs)
dependents=() # comma-separated jobs, indexed by their dependency plus one
while read -r job dependency _; do
  [[ $job =~ ^[0-9]+$ ]] || continue
  [[ $dependency == - ]] && dependency=-1
  dependents[dependency + 1]+=,$job
done <<<"$job_table"
array_ids=() # indexed by job
for index in "${!dependents[@]}"; do
  jobs=${dependents[index]#,} dependency=$((index - 1))
  array_flags=(--parsable --array="$jobs")
  ((dependency < 0)) ||
    array_flags+=(--dependency="afterok:${array_ids[dependency]}_$dependency" --kill-on-invalid-dep=yes)
  if $dry_run; then
    submit_job "${array_flags[@]}"
    array_id=ARRAY$index
  else
    array_id=$(submit_job "${array_flags[@]}")
    array_id=${array_id%%;*} # a cluster's name may follow
    echo "Submitted jobs $jobs as the array $array_id"
  fi
  for job in ${jobs//,/ }; do
    array_ids[job]=$array_id
  done
done
