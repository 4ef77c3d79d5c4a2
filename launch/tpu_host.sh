# shellcheck shell=bash
# The functions that run on a TPU host, in the user's home directory. tpu_run.sh sends this text
# with each call, followed by a function's name and its arguments.
#
# gcloud repeats a command whose connection fails, so each function is idempotent.
set -euo pipefail

STOP_TIMEOUT_SECONDS=60
LOG_LINE_COUNT=15

# Prints: issnet-host HOSTNAME STATUS INSTALLATION_ID ARGUMENTS_CHECKSUM
# STATUS is idle, running, lost (for example after a reboot) or issnet's exit status.
print_status() {
  local status=running installation_id=- checksum=-
  if flock -n issnet-lock true; then
    if [[ -f issnet-launch ]]; then status=lost; else status=idle; fi
  fi
  [[ ! -f issnet-exit ]] || status=$(<issnet-exit)
  [[ ! -s issnet-ready ]] || installation_id=$(<issnet-ready)
  [[ ! -s issnet-launch ]] || read -r _ checksum <issnet-launch
  echo "issnet-host $(hostname) $status $installation_id $checksum"
}

# Prints the end of the last launch's log if this host is named $1.
print_log() {
  [[ $(hostname) != "$1" ]] || tail -n "$LOG_LINE_COUNT" issnet-log |
    awk '/^Starting issnet on / { text = "" } { text = text $0 "\n" } END { printf "%s", text }'
}

# Runs a function, and prints the end of its output only if it fails.
run_setup_step() {
  local status=0
  "$@" >issnet-setup-log 2>&1 || status=$?
  ((status != 0)) || return 0
  printf '%s failed on %s with status %s:\n%s\n' "$1" "$(hostname)" "$status" \
    "$(tail -n "$LOG_LINE_COUNT" issnet-setup-log)" >&2
  return 1 # gcloud takes 255 for a connection failure
}

# Extracts the uploaded source and creates an empty environment of Python $1. The runtime's own
# Python is too old.
create_environment() {
  rm -rf issnet-ready issnet-source issnet-venv &&
    tar -xzf issnet-source.tar.gz &&
    python3 -m pip install --quiet --user uv &&
    python3 -m uv venv --python "$1" issnet-venv
}

resolve_dependencies() {
  rm -f issnet-requirements.txt && # uv would prefer the versions in an existing output file
    python3 -m uv pip compile --quiet --python issnet-venv --extra tpu --no-header --no-annotate \
      --output-file issnet-requirements.txt issnet-source/pyproject.toml
}

install_packages() {
  python3 -m uv pip install --quiet --python issnet-venv --constraints issnet-requirements.txt \
    --editable './issnet-source[tpu]'
}

# Usage: print_requirements PYTHON_VERSION
print_requirements() {
  stop_run
  run_setup_step create_environment "$1"
  run_setup_step resolve_dependencies
  sed 's/^/issnet-requirement /' issnet-requirements.txt
}

# Usage: install_snapshot PYTHON_VERSION INSTALLATION_ID REQUIREMENTS
install_snapshot() {
  stop_run
  run_setup_step create_environment "$1"
  printf '%s\n' "$3" >issnet-requirements.txt
  run_setup_step install_packages
  echo "$2" >issnet-ready
}

# Prints the device of $1 GiB that has no file system and no partition table.
find_blank_device() {
  local device size_bytes status
  while read -r device size_bytes; do
    ((size_bytes == $1 * 1024 ** 3)) || continue
    status=0
    sudo blkid --probe "$device" >/dev/null || status=$?
    if ((status == 2)); then # no signature
      echo "$device"
      return
    fi
  done < <(lsblk --bytes --nodeps --noheadings --paths --output NAME,SIZE)
  echo "No blank disk of $1 GiB is attached. --disk applies only when a slice is created." >&2
  return 1
}

# Mounts the data disk of $1 GiB at issnet-disk, and formats it at its first use.
mount_disk() {
  local device
  mkdir -p issnet-disk || return
  ! mountpoint -q issnet-disk || return 0
  if ! device=$(sudo blkid --label issnet-cache); then
    device=$(find_blank_device "$1") && sudo mkfs.ext4 -q -m 0 -L issnet-cache "$device" || return
  fi
  sudo mount "$device" issnet-disk && sudo chown "$(id -u)" issnet-disk
}

# Ends the run's process group. Every process in it holds issnet-lock.
stop_run() {
  local signal
  for signal in TERM KILL; do
    ! flock -n issnet-lock true || return 0
    kill -s "$signal" -- "-$(<issnet-pid)" 2>/dev/null || true
    flock -w "$STOP_TIMEOUT_SECONDS" issnet-lock true || true
  done
  flock -n issnet-lock true
}

# Runs issnet, and records its exit status.
supervise_run() {
  trap : TERM
  echo "Starting issnet on $(hostname) at $(date -u +%FT%TZ)"
  (cd issnet-source && exec ../issnet-venv/bin/issnet --distributed=auto "$@")
  echo $? >issnet-exit.tmp
  mv issnet-exit.tmp issnet-exit
}

# Usage: start_run LAUNCH_ID ARGUMENTS_CHECKSUM DISK_GIB CACHE_DIRECTORY ISSNET_ARGUMENT...
start_run() {
  local launch="$1 $2" disk_gib=$3 cache_directory=$4
  shift 4
  [[ ! -f issnet-launch || $(<issnet-launch) != "$launch" ]] || return 0
  stop_run
  if [[ -n $disk_gib ]]; then
    run_setup_step mount_disk "$disk_gib"
    cache_directory=$PWD/issnet-disk/cache
  fi
  [[ -z $cache_directory ]] || export ISSNET_CACHE=$cache_directory
  # systemd can delete a user's files in /dev/shm when the last login session ends.
  [[ $cache_directory != /dev/shm* ]] || sudo loginctl enable-linger "$(id -un)" || true
  exec 9>issnet-lock
  flock -w "$STOP_TIMEOUT_SECONDS" 9
  rm -f issnet-exit
  echo "$launch" >issnet-launch
  set -m # a process group of its own
  nohup bash -c "$(declare -f supervise_run); supervise_run \"\$@\"" issnet "$@" \
    >>issnet-log 2>&1 </dev/null &
  echo $! >issnet-pid
}

"$@"
