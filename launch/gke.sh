#!/usr/bin/env bash
# Runs issnet on the TPUs of a GKE cluster, through Cluster Toolkit's `gcluster job`. Tested against
# a fake gcluster and a fake Docker, never on GKE.
#
#   launch/gke.sh ACTION --name=NAME --cluster=CLUSTER --zone=ZONE [OPTION ...] [-- ISSNET_ARGUMENT ...]
#
#   run      build and push the run's image if it has none, and queue it on a slice of --type
#   list     show the cluster's workloads
#   follow   show the workload's output
#   delete   end the workload. The cluster's nodes are not deleted
#
#   --type=v6e-16   --topology=2x2x1 (required for tpu7x)   --project=PROJECT
#   --repository=HOST/PATH    the Docker repository to push the image to
#   --image=BASE              the base image (default: python:3.14)
#   --service-account=NAME    the Kubernetes service account that can access the buckets
#   --restarts=N              after preemptions and transient failures together (default: 20)
#   --cache=DIR               ISSNET_CACHE in each pod (default: /dev/shm/issnet, in memory)
#   --available-disk=GIB      the free space in --cache (default for /dev/shm: half of the memory)
#   --skip-estimate           submit without checking that the run fits
#   --refresh=code|all        replace the run's pinned code, or also its dependency versions
#   --snapshot=DIR            where those are stored (default: by --workdir, in ~/.local/state)
#   --dry-run                 print the commands, and run none
#
# --zone is the cluster's location, which may be a region.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=launch/estimate.sh
source "$LAUNCH_DIRECTORY/estimate.sh"
# shellcheck source=launch/snapshot.sh
source "$LAUNCH_DIRECTORY/snapshot.sh"

name='' cluster='' zone='' type='' topology='' project='' repository='' image='' service_account=''
restarts=20 cache=/dev/shm/issnet
run_image='' # the reference of the image that the pods run

run_gcluster() {
  project=$(get_project)
  run_command gcluster job "$@" --cluster="$cluster" --location="$zone" --project="$project"
}

# Builds the snapshot on --image, records the installed versions if the snapshot has
# none, and pushes the image. Its tag is unique, so the reference always names the same image.
build_image() {
  local requirements no_cache=''
  run_image=$repository/issnet:$(date -u +%Y%m%d-%H%M%S)-$$
  build_context=$(mktemp -d)
  trap 'rm -rf "$build_context"' EXIT
  if ! $dry_run; then
    cp -RP "$snapshot/issnet-source" "$LAUNCH_DIRECTORY"/{Dockerfile,gke_pod.sh} "$build_context"
    touch "$build_context/requirements.txt"
    ! has_requirements || cp "$snapshot/requirements.txt" "$build_context"
  fi
  has_requirements || no_cache=true # a cached layer would hold the versions of an earlier build
  run_command docker build --platform=linux/amd64 --build-arg="BASE_IMAGE=$image" --tag="$run_image" \
    ${no_cache:+--no-cache} "$build_context"
  if ! $dry_run && ! has_requirements; then
    requirements=$(docker run --rm --platform=linux/amd64 --entrypoint=python "$run_image" \
      -m pip list --format=freeze --exclude=issnet-jax)
    save_requirements "$requirements"
  fi
  run_command docker push "$run_image"
  $dry_run || echo "$run_image $image" >"$snapshot/image"
}

# Takes the defaults of --repository and --image from the snapshot's image, and sets $run_image to
# that image if it was built with the same two.
load_image_record() {
  local recorded_image='' recorded_base=python:$PYTHON_VERSION
  [[ ! -f $snapshot/image ]] || read -r recorded_image recorded_base <"$snapshot/image"
  repository=${repository:-${recorded_image%/*}} image=${image:-$recorded_base}
  if [[ -z $refresh && $repository == "${recorded_image%/*}" && $image == "$recorded_base" ]]; then
    run_image=$recorded_image
  fi
}

# gcluster fails the workload at once on any other nonzero status.
list_retryable_statuses() {
  printf %s "$TRANSIENT_STATUS"
  printf ,%s {128..255}
}

submit_workload() {
  local encoded_words host_type=$type
  require_options name type restarts cache
  validate_resumable_arguments
  require_workdir_argument
  select_snapshot
  load_image_record
  require_options repository
  project=$(get_project)
  # A cluster can provide a slice of 8 of these chips as two hosts of 4.
  case $type in v5litepod-8 | v5e-8 | v6e-8) host_type=${type%8}4 ;; esac
  check_host_resources "$host_type" '' "give a larger --available-disk=GIB, which for /dev/shm is \
taken from the memory, or --cache=DIR --available-disk=GIB on nodes with a larger boot disk."
  prepare_snapshot
  [[ -n $run_image ]] || build_image
  encoded_words=$(printf '%s\0' "$cache" "${arguments[@]}" | base64 | tr -d '\n')
  # gcluster forwards SIGTERM to the command's process group. Without the last flag, a tpu7x host
  # would run two containers, each with a copy of the data.
  run_gcluster submit --name="$name" --compute-type="$type" ${topology:+"--topology=$topology"} \
    --image="$run_image" --command="exec bash gke_pod.sh $encoded_words" \
    ${service_account:+"--service-account=$service_account"} \
    --restarts="$restarts" --restart-on-exit-codes="$(list_retryable_statuses)" \
    --grace-period=2m --gke-ttl-after-finished=24h --gke-disable-parallel-containers
}

action=${1:---help}
[[ $action == -* ]] || shift
parse_options 'name cluster zone type topology project repository image service-account restarts
  cache available-disk refresh snapshot' skip-estimate "${@:---help}"
require_options cluster zone
validate_options '[a-z]([a-z0-9-]{0,26}[a-z0-9])?' 'up to 28 lowercase letters, digits and dashes' name
validate_options '[^/ ]+(/[^/ ]+)+' HOST/PATH repository
validate_nonnegative_integers restarts
validate_estimate_options
validate_snapshot_options
case $action in
  run) submit_workload ;;
  list) run_gcluster list ;;
  follow) require_options name && run_gcluster logs "$name" --follow ;;
  delete) require_options name && run_gcluster cancel "$name" ;;
  *) exit_with_usage_error "unknown action $action. See --help." ;;
esac
