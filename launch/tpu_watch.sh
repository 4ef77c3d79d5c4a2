# shellcheck shell=bash disable=SC2154,SC2034 # the variables are shared with the other files
# The retry policy of `tpu.sh watch`: a preemption is always relaunched, a failure on an ACTIVE
# slice a limited number of times, and a permanent error never.

MAX_BACKOFF_INTERVALS=16

consecutive_failure_count=0 total_failure_count=0

is_permanent_status() {
  [[ $1 =~ ^[0-9]+$ ]] && (($1 > 0 && $1 < 128 && $1 != TRANSIENT_STATUS))
}

# Prints the row of the host that most likely caused the failure. One host's failure ends the
# others with a status from 128, usually 134 or 143, so those have the lowest priority.
select_failed_host() {
  awk -v transient="$TRANSIENT_STATUS" '
    $2 == "running" || $2 == "0" { next }
    { priority = 2 }
    $2 == 134 || $2 == 143 { priority = 1 }
    $2 == transient { priority = 3 }
    $2 == 137 || $2 == "lost" || $2 == "idle" { priority = 4 }
    $2 ~ /^[0-9]+$/ && $2 < 128 && $2 != transient { priority = 5 }
    priority > max_priority { max_priority = priority; row = $0 }
    END { print row }' <<<"$host_rows"
}

describe_status() {
  case $1 in
    idle | lost) echo 'ended without an exit status (the host may have rebooted)' ;;
    137) echo 'exited with status 137 (SIGKILL, usually out of memory)' ;;
    "$TRANSIENT_STATUS") echo "exited with status $1 (a transient fault)" ;;
    *) echo "exited with status $1" ;;
  esac
}

# Counts a failure with $failure_cause and waits, twice as long after each consecutive one. At a
# limit, exits with the status $1.
record_failure() {
  local interval_count=1 index
  exit_if_delete_requested
  consecutive_failure_count=$((consecutive_failure_count + 1))
  total_failure_count=$((total_failure_count + 1))
  log_message "Failure $consecutive_failure_count of $max_failures: $failure_cause."
  ((consecutive_failure_count < max_failures)) || exit_with_error "$1" \
    "stopped after $max_failures consecutive failures (--max-failures). The last: $failure_cause."
  ((total_failure_count < max_total_failures)) || exit_with_error "$1" \
    "stopped after $max_total_failures failures (--max-total-failures). The last: $failure_cause."
  for ((index = 1; index < consecutive_failure_count; index++)); do
    ((interval_count >= MAX_BACKOFF_INTERVALS)) || interval_count=$((interval_count * 2))
  done
  log_message "Retrying in $(LC_ALL=C awk "BEGIN { print $interval * $interval_count }") seconds."
  for ((index = 0; index < interval_count; index++)); do
    sleep "$interval"
    exit_if_delete_requested
  done
}

# Reports the failed run in $host_rows. Exits if the error is permanent or a limit is reached.
handle_failed_run() {
  local hostname status
  read -r hostname status _ <<<"$(select_failed_host)"
  log_message "The end of the log on $hostname:"
  call_host_function all print_log "$hostname" 2>/dev/null | sed 's/^/  | /' >&2 || true
  stop_hosts || log_message "Warning: $failure_cause."
  failure_cause="issnet on $hostname $(describe_status "$status")"
  if is_permanent_status "$status"; then
    exit_with_error "$status" "$failure_cause, a permanent error. After a change to the code or to" \
      "a config file, launch with --refresh=code."
  fi
  [[ $status =~ ^[0-9]+$ ]] || status=1
  record_failure "$status"
}

# Returns when the slice is ACTIVE and $host_rows is current. Fails with $failure_cause.
wait_for_hosts() {
  while true; do
    wait_for_slice || return
    if query_hosts; then
      query_failure_count=0
      return 0
    fi
    exit_if_delete_requested
    if is_node_preempted; then
      delete_preempted_slice || return
    else
      record_query_failure "the hosts of $name"
    fi
  done
}

# Launches the run and polls it until it finishes.
#
# A preemption ends the processes before the slice's state shows it. So a failure is first only
# `suspected`, and is counted if the slice is still ACTIVE at the next poll. By then the other
# hosts have normally exited too.
watch_run() {
  local phase=pending launch_preemption_count=0 launch_seconds launch_failure_cause
  while true; do
    if ! wait_for_hosts; then
      record_failure 1
      phase=pending
      continue
    fi
    ((preemption_count == launch_preemption_count)) || phase=pending
    if [[ $phase == pending ]]; then
      launch_preemption_count=$preemption_count
      if launch_run; then phase=started; else phase=launch_failed launch_failure_cause=$failure_cause; fi
      ! $dry_run || return 0
      launch_seconds=$SECONDS
    elif [[ $phase == launch_failed ]]; then
      failure_cause=$launch_failure_cause
      record_failure 1
      phase=pending
      continue
    else
      case $(get_run_state)/$phase in
        finished/*)
          log_message "The run finished with status 0."
          return 0
          ;;
        running/*)
          phase=started
          ((SECONDS - launch_seconds < healthy_after)) || consecutive_failure_count=0
          ;;
        stopped/started) phase=suspected ;;
        stopped/suspected)
          handle_failed_run
          phase=pending
          continue
          ;;
      esac
    fi
    sleep "$interval"
  done
}
