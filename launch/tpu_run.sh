# shellcheck shell=bash disable=SC2154,SC2034 # the variables are shared with tpu.sh's other files
# Installs, starts and queries issnet on the hosts of an ACTIVE slice, through tpu_host.sh.

UPLOAD_CONCURRENCY=8

host_rows='' # one line for each host, as print_status in tpu_host.sh prints it, without the prefix
launch_count=0

# Usage: run_ssh WORKER COMMAND
# With several workers, gcloud exits with the first nonzero status, or 255 for an unreachable one.
run_ssh() {
  run_gcloud tpus tpu-vm ssh "$name" --worker="$1" --command="$2" \
    --ssh-flag='-o ConnectTimeout=30 -o ServerAliveInterval=30' </dev/null
}

# Usage: call_host_function WORKER FUNCTION ARGUMENT...
call_host_function() {
  local worker=$1 script=TEXT_OF_tpu_host.sh
  shift
  $dry_run || script=$(<"$LAUNCH_DIRECTORY/tpu_host.sh")
  run_ssh "$worker" "$(quote_words bash -c "$script" tpu_host.sh "$@")"
}

# Sets $host_rows. gcloud's progress messages are printed only if it fails.
query_hosts() {
  local output
  if $dry_run; then
    host_rows='host idle - -'
  elif output=$(call_host_function all print_status 2>&1); then
    # Another worker's progress message can precede a row, and a retry by gcloud can repeat it.
    host_rows=$(sed -n 's/^.*issnet-host //p' <<<"$output" | sort -u -k 1,1)
    [[ -n $host_rows ]]
  else
    tail -n 5 <<<"$output" >&2
    return 1
  fi
}

# Usage: has_host COLUMN OPERATOR VALUE, with awk's == or != and the columns of $host_rows.
has_host() {
  awk -v value="$3" "\$$1 \"\" $2 value \"\" { found = 1 } END { exit !found }" <<<"$host_rows"
}

# Prints `finished` if every host exited with 0, `running` if the others are still running, and
# otherwise `stopped`.
get_run_state() {
  awk '$2 == "running" { running = 1; next }
    $2 != "0" { stopped = 1 }
    END { print (stopped ? "stopped" : running ? "running" : "finished") }' <<<"$host_rows"
}

compute_arguments_checksum() {
  printf '%s\0' "${arguments[@]}" | compute_checksum
}

# Exits if the running issnet was started with other arguments, since its result is another run's.
validate_running_arguments() {
  if grep ' running ' <<<"$host_rows" | grep -v -e " $(compute_arguments_checksum)\$" -e ' -$' >/dev/null; then
    exit_with_error 1 "issnet is already running on $name with other arguments."
  fi
}

get_installation_id() {
  if has_requirements; then
    echo "$(<"$snapshot/id")-$(compute_checksum <"$snapshot/requirements.txt")"
  else
    echo unresolved
  fi
}

# Copies the archive $1 to each worker separately: scp to several workers fails unless ssh-agent
# holds gcloud's key.
upload_archive() {
  local worker host_count pid pids='' status=0
  host_count=$(wc -l <<<"$host_rows")
  for ((worker = 0; worker < host_count; worker++)); do
    run_gcloud tpus tpu-vm scp "$1" "$name:" --worker="$worker" &
    pids+=" $!"
    if (((worker + 1) % UPLOAD_CONCURRENCY == 0 || worker + 1 == host_count)); then
      for pid in $pids; do wait "$pid" || status=1; done
      ((status == 0)) || return 1
      pids=''
    fi
  done
}

upload_source() {
  local archive=$temporary_directory/issnet-source.tar.gz
  $dry_run || COPYFILE_DISABLE=1 tar -C "$snapshot" -czf "$archive" issnet-source || return
  upload_archive "$archive"
}

# Resolves the dependencies on one host, so that all hosts install the same versions.
resolve_requirements() {
  local output
  if $dry_run; then
    call_host_function 0 print_requirements "$PYTHON_VERSION"
  else
    output=$(call_host_function 0 print_requirements "$PYTHON_VERSION") &&
      save_requirements "$(sed -n 's/^issnet-requirement //p' <<<"$output")"
  fi
}

# Installs the snapshot on every host, unless all have it. Requires $host_rows.
install_on_hosts() {
  local requirements=REQUIREMENTS
  has_host 3 != "$(get_installation_id)" || return 0
  failure_cause='the upload of the source failed'
  upload_source || return
  failure_cause='the resolution of the dependencies failed on worker 0'
  has_requirements || resolve_requirements || return
  $dry_run || requirements=$(<"$snapshot/requirements.txt")
  failure_cause='the installation failed; the host and its output are shown above'
  call_host_function all install_snapshot "$PYTHON_VERSION" "$(get_installation_id)" "$requirements"
}

# Ends any process of an earlier launch, which a new process could otherwise connect to.
stop_hosts() {
  failure_cause='the processes of the previous launch could not be stopped'
  ! has_host 2 == running || call_host_function all stop_run
}

# Starts issnet on every host, unless it is running. Requires $host_rows.
launch_run() {
  if [[ $(get_run_state) == running ]]; then
    validate_running_arguments
    log_message "issnet is already running on $name.${refresh:+ --refresh applies to its next launch.}"
    return 0
  fi
  stop_hosts && install_on_hosts || return
  launch_count=$((launch_count + 1))
  failure_cause='issnet could not be started; the host and its output are shown above'
  call_host_function all start_run "$(date +%s)-$$-$launch_count" "$(compute_arguments_checksum)" \
    "$disk" "$cache" "${arguments[@]}" || return
  $dry_run || log_message "Started issnet on $name."
}
