# shellcheck shell=bash disable=SC2154,SC2034 # the variables are shared with the other files
# The billed resources of tpu.sh: a queued resource with one node, and an optional data disk.

MAX_QUERY_FAILURES=20 # consecutive

slice_state='' state_initiator='' state_error=''
is_slice_expected=false # whether this process has seen the slice, so that its absence is a deletion
is_billed=false         # whether to print the billing notice at exit
preemption_count=0 query_failure_count=0
failure_cause='' # set by each function that `watch` retries

run_gcloud() {
  run_command gcloud compute "$@" --zone="$zone" ${project:+"--project=$project"} --quiet
}

select_runtime() {
  [[ -z $runtime ]] || return 0
  case $type in
    v4-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) exit_with_usage_error "give --runtime for --type=$type. Chips after v6e use launch/gke.sh." ;;
  esac
}

is_single_host() {
  [[ $type == *-[148] ]]
}

get_disk_name() {
  echo "$name-issnet-cache"
}

# `delete` creates this file, so that a `watch` on this machine notices a deletion even between
# its own deletion of a preempted slice and the next request.
get_deletion_marker() {
  echo "$STATE_DIRECTORY/deleted/$project.$zone.$name"
}

print_billing_notice() {
  $is_billed || return 0
  log_message "The slice $name${disk:+ and the disk $(get_disk_name)} may still be billed. To stop" \
    "the billing, run:"
  log_message "  $(quote_words "$0" delete --name="$name" --zone="$zone" ${project:+"--project=$project"})"
}

# Sets $slice_state, which is empty if there is no slice. Unlike `describe`, `list` fails only if
# the state is unknown.
query_slice_state() {
  local row
  ! $dry_run || return 0
  row=$(run_gcloud tpus queued-resources list --filter="name~/$name\$" \
    --format='value[separator=","](state.state,state.stateInitiator,state.failedData.error.message)') ||
    return
  IFS=, read -r slice_state state_initiator state_error <<<"$row"
}

# The node can be preempted while its queued resource is still ACTIVE.
is_node_preempted() {
  local node_state
  node_state=$(run_gcloud tpus tpu-vm describe "$name" --format='value(state)') &&
    [[ $node_state == PREEMPTED || $node_state == TERMINATED ]]
}

# Reports that the query $1 failed and waits, or exits after MAX_QUERY_FAILURES.
record_query_failure() {
  query_failure_count=$((query_failure_count + 1))
  log_message "Cannot query $1 (attempt $query_failure_count of $MAX_QUERY_FAILURES)."
  ((query_failure_count < MAX_QUERY_FAILURES)) || exit_with_error "$TRANSIENT_STATUS" \
    "stopped after $MAX_QUERY_FAILURES failed queries. The run may still be in progress."
  sleep "$interval"
}

# Prints the data disk's size in GiB, or nothing if there is no such disk.
query_disk_size() {
  $dry_run || gcloud compute disks list --zones="$zone" ${project:+"--project=$project"} --quiet \
    --filter="name~^$(get_disk_name)\$" --format='value(sizeGb)'
}

# The disk outlives a preemption, and so does the cache on it.
create_disk() {
  local size_gib disk_type=pd-balanced
  [[ $type != v6e-* ]] || disk_type=hyperdisk-balanced
  size_gib=$(query_disk_size) || return
  if [[ -z $size_gib ]]; then
    run_gcloud disks create "$(get_disk_name)" --size="${disk}GB" --type="$disk_type"
  elif [[ $size_gib != "$disk" ]]; then
    exit_with_error 1 "the disk $(get_disk_name) has $size_gib GiB, but --disk=$disk. Run delete first."
  fi
}

request_slice() {
  local flags=(--node-id="$name" --accelerator-type="$type" --runtime-version="$runtime") project_id
  ! $spot || flags+=(--spot)
  $dry_run || is_billed=true
  if [[ -n $disk ]]; then
    project_id=$(get_project) || exit
    failure_cause="gcloud could not create the disk $(get_disk_name)"
    create_disk || return
    flags+=(--data-disk="source=projects/$project_id/zones/$zone/disks/$(get_disk_name),mode=read-write")
  fi
  failure_cause="gcloud could not create the slice $name"
  run_gcloud tpus queued-resources create "$name" "${flags[@]}" || return
  is_slice_expected=true
  if ! $dry_run && [[ -e $(get_deletion_marker) ]]; then # `delete` ran during the request
    delete_resources || return
    exit_after_deletion
  fi
}

delete_slice() {
  is_slice_expected=false
  failure_cause="gcloud could not delete the slice $name"
  run_gcloud tpus queued-resources delete "$name" --force
}

# Deletes the slice and then the data disk, if they exist.
delete_resources() {
  local size_gib
  failure_cause="gcloud could not query the slice $name"
  query_slice_state || return
  if $dry_run || [[ -n $slice_state ]]; then delete_slice || return; fi
  failure_cause="the slice is deleted, but gcloud could not list or delete the disk $(get_disk_name)"
  size_gib=$(query_disk_size) || return
  if [[ -n $size_gib ]] || { $dry_run && [[ -n $disk ]]; }; then
    run_gcloud disks delete "$(get_disk_name)"
  fi
}

exit_after_deletion() {
  # The data disk remains if the slice was deleted by other means than `delete`.
  [[ -n $disk && ! -e $(get_deletion_marker) ]] || is_billed=false
  exit_with_error 1 "the slice $name was deleted, so it is not created again."
}

exit_if_delete_requested() {
  $dry_run || [[ ! -e $(get_deletion_marker) ]] || exit_after_deletion
}

delete_preempted_slice() {
  preemption_count=$((preemption_count + 1))
  log_message "The slice $name was preempted. Requesting it again."
  delete_slice
}

# Returns when the slice is ACTIVE, after requesting it if it is missing or preempted. Fails with
# $failure_cause if a request fails. Exits if the user deletes the slice.
wait_for_slice() {
  local previous_state=''
  if $dry_run; then
    request_slice
    return
  fi
  while true; do
    exit_if_delete_requested
    if ! query_slice_state; then
      record_query_failure "the state of $name"
      continue
    fi
    case $slice_state/$state_initiator in
      /* | DELETING/* | SUSPEND*/USER) ! $is_slice_expected || exit_after_deletion ;;
    esac
    exit_if_delete_requested
    # For an ACTIVE slice, the count is reset by a successful query of the hosts.
    [[ $slice_state == ACTIVE ]] || query_failure_count=0
    case $slice_state in
      ACTIVE)
        is_slice_expected=true
        return 0
        ;;
      '') request_slice || return ;;
      SUSPENDED)
        if $is_slice_expected; then delete_preempted_slice; else delete_slice; fi || return
        continue
        ;;
      FAILED)
        if $is_slice_expected; then
          delete_slice || return
          failure_cause="the request for $name is FAILED${state_error:+: $state_error}"
          return 1
        fi
        delete_slice || return
        continue
        ;;
      *)
        [[ $slice_state == DELETING || $slice_state == SUSPENDING ]] || is_slice_expected=true
        [[ $slice_state == "$previous_state" ]] || log_message "The slice $name is $slice_state."
        ;;
    esac
    previous_state=$slice_state
    sleep "$interval"
  done
}
