#!/usr/bin/env bash
# Runs issnet on a Cloud TPU slice (v4 to v6e). Tested against a fake gcloud, never on a real TPU.
#
#   launch/tpu.sh ACTION --name=NAME --zone=ZONE [OPTION ...] [-- ISSNET_ARGUMENT ...]
#
#   create     request a slice of --type, and wait for it
#   setup      install Python and the code on every host
#   run        set up if required, and start issnet on every host in the background
#   follow     show the run's output
#   relaunch   whatever is required of create, setup and run; the run then resumes
#   watch      relaunch after each preemption or transient failure, until the run ends
#   delete     delete the slice and its disk. They are billed until then, even after the run
#
#   --type=v5litepod-16   --spot   --project=PROJECT   --runtime=VERSION (default: by --type)
#   --cache=DIR               ISSNET_CACHE on each host, such as /dev/shm (default: the boot disk)
#   --disk=GIB                create a disk for ISSNET_CACHE; for a single-host slice only
#   --available-disk=GIB      the free space for ISSNET_CACHE, if the default value is wrong
#   --skip-estimate           create the slice without checking that the run fits
#   --refresh=code|all        replace the run's pinned code, or also its dependency versions
#   --snapshot=DIR            where those are stored (default: by --workdir, in ~/.local/state)
#   --max-failures=N          consecutive failures that end `watch` (default: 5)
#   --healthy-after=SECONDS   a run this long resets that count (default: 3600)
#   --max-total-failures=N    failures that end `watch`, consecutive or not (default: 20)
#   --interval=SECONDS        between polls, and the first backoff (default: 60)
#   --dry-run                 print the commands, and run none
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=launch/estimate.sh
source "$LAUNCH_DIRECTORY/estimate.sh"
# shellcheck source=launch/snapshot.sh
source "$LAUNCH_DIRECTORY/snapshot.sh"
# shellcheck source=launch/tpu_slice.sh
source "$LAUNCH_DIRECTORY/tpu_slice.sh"
# shellcheck source=launch/tpu_run.sh
source "$LAUNCH_DIRECTORY/tpu_run.sh"
# shellcheck source=launch/tpu_watch.sh
source "$LAUNCH_DIRECTORY/tpu_watch.sh"

name='' zone='' type='' runtime='' project='' disk='' spot=false
interval=60 max_failures=5 max_total_failures=20 healthy_after=3600

validate_tpu_options() {
  require_options name zone interval max_failures max_total_failures healthy_after
  validate_options '[a-z][a-z0-9-]*' 'lowercase letters, digits and dashes' name zone
  validate_options '[0-9]*[.]?[0-9]+' 'a number of seconds' interval
  validate_positive_integers disk max_failures max_total_failures
  validate_nonnegative_integers healthy_after
  validate_estimate_options
  validate_snapshot_options
  [[ -z $disk || -z $cache ]] || exit_with_usage_error "give either --disk or --cache, not both."
  if [[ -n $disk && -n $type ]] && ! is_single_host; then
    exit_with_usage_error "--disk requires a single-host slice, and --type=$type has several" \
      "hosts: a writable disk attaches to one host only. Use --cache=/dev/shm."
  fi
  case $action in create | relaunch | watch)
    require_options type
    select_runtime
    ;;
  esac
  case $action in run | relaunch | watch)
    validate_resumable_arguments
    require_workdir_argument
    ;;
  esac
}

check_run_fits() {
  local disk_gib=$BOOT_DISK_FREE_GIB memory_gib hint='give --cache=DIR on a larger file system.'
  if ! has_argument --config; then
    $skip_estimate || log_message "No issnet arguments follow --, so the run's size is not checked."
    return 0
  fi
  [[ -z $cache ]] || disk_gib=''
  [[ -z $disk ]] || disk_gib=$((disk * USABLE_PERCENT / 100))
  memory_gib=$(get_host_memory "$type")
  if is_single_host; then
    hint="give --disk=GIB, of which $USABLE_PERCENT% is usable."
  elif is_cache_in_memory; then
    hint='choose a --type with more memory, or a single-host --type with --disk=GIB.'
  elif [[ -n $memory_gib ]]; then
    hint="give --cache=/dev/shm, which holds $((memory_gib / 2)) GiB on --type=$type."
  fi
  check_host_resources "$type" "$disk_gib" "$hint"
}

# The first step of an action that may create the slice. A failure of this first query is not
# retried, since it is usually an error in the credentials, --project or --zone.
prepare_slice_request() {
  query_slice_state || exit_with_error 1 "cannot query the state of $name."
  case $slice_state in
    '' | FAILED | SUSPENDING | SUSPENDED | DELETING) check_run_fits ;;
    *) is_billed=true ;;
  esac
  $dry_run || rm -f "$(get_deletion_marker)"
}

require_hosts() {
  query_hosts || exit_with_error 1 "cannot query the hosts of $name."
}

set_up_hosts() {
  require_hosts
  ! has_host 2 == running || exit_with_error 1 "issnet is running on $name, so setup cannot replace it."
  if ! has_argument --workdir; then
    # There is no run to pin yet, so the clone is installed through a temporary snapshot.
    snapshot=${snapshot:-$temporary_directory/snapshot}
  fi
  prepare_snapshot
  install_on_hosts || exit_with_error 1 "$failure_cause."
}

delete_on_request() {
  if ! $dry_run; then
    is_billed=true
    mkdir -p "$STATE_DIRECTORY/deleted" && touch "$(get_deletion_marker)" || true
  fi
  delete_resources || exit_with_error 1 "$failure_cause."
  is_billed=false
  $dry_run || log_message "Neither the slice $name nor the disk $(get_disk_name) exists now."
}

action=${1:---help}
[[ $action == -* ]] || shift
parse_options 'name zone type runtime project cache disk available-disk refresh snapshot interval
  max-failures max-total-failures healthy-after' 'spot skip-estimate' "${@:---help}"
validate_tpu_options
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"; print_billing_notice' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

case $action in
  create)
    prepare_slice_request
    wait_for_slice || exit_with_error 1 "$failure_cause."
    ;;
  setup) set_up_hosts ;;
  run)
    require_hosts
    prepare_snapshot
    launch_run || exit_with_error 1 "$failure_cause."
    ;;
  follow) run_ssh all 'tail -n 50 -F issnet-log' ;; # any host may be JAX's process 0
  relaunch)
    prepare_slice_request
    prepare_snapshot
    { wait_for_hosts && launch_run; } || exit_with_error 1 "$failure_cause."
    ;;
  watch)
    prepare_slice_request
    prepare_snapshot
    watch_run
    ;;
  delete) delete_on_request ;;
  *) exit_with_usage_error "unknown action $action. See --help." ;;
esac
