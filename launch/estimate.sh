# shellcheck shell=bash disable=SC2154,SC2034 # the variables are shared with the other files
# Checks with `issnet estimate`, before anything is billed, that a run fits on each TPU host.

# A new v5e host has 88 GiB free on its 100 GiB boot disk. Of these, 3 are allowed for the Python
# environment, and 5 for logs and for the images of the other runtimes.
BOOT_DISK_FREE_GIB=80
USABLE_PERCENT=95 # of a nominal memory or disk size; the rest is the system's overhead

cache='' available_disk='' skip_estimate=false # options

validate_estimate_options() {
  validate_options '/.*' 'an absolute path on the hosts' cache
  validate_positive_integers available_disk
}

# Prints the usable GiB of memory on each host of the TPU type $1, or nothing for an unknown type.
get_host_memory() {
  local nominal_gib
  case $1 in
    v4-*) nominal_gib=407 ;;
    v5litepod-1 | v5e-1) nominal_gib=48 ;;
    v5litepod-8 | v5e-8) nominal_gib=384 ;;
    v5litepod-* | v5e-*) nominal_gib=192 ;;
    v5p-*) nominal_gib=448 ;;
    v6e-1) nominal_gib=176 ;;
    v6e-8) nominal_gib=1440 ;;
    v6e-*) nominal_gib=720 ;;
    tpu7x | tpu7x-standard-4t) nominal_gib=960 ;;
    *) return 0 ;;
  esac
  echo $((nominal_gib * USABLE_PERCENT / 100))
}

is_cache_in_memory() {
  [[ $cache == /dev/shm || $cache == /dev/shm/* ]]
}

# Prints the path of the issnet command on this machine.
find_issnet() {
  command -v issnet || command -v "$CLONE_DIRECTORY/.venv/bin/issnet"
}

# Usage: check_host_resources TPU_TYPE DISK_GIB HINT
# Exits unless the run fits. DISK_GIB is the free space of the launcher's default cache, or empty
# if that is unknown. HINT names the launcher's options that provide more.
check_host_resources() {
  local disk_gib=$2 hint=$3 memory_gib issnet=issnet status=0
  ! $skip_estimate || return 0
  memory_gib=$(get_host_memory "$1")
  if is_cache_in_memory; then
    # /dev/shm is limited to half of the memory by default, and its files use that memory.
    disk_gib=${available_disk:-${memory_gib:+$((memory_gib / 2))}}
    [[ -z $memory_gib ]] || memory_gib=$((memory_gib > disk_gib ? memory_gib - disk_gib : 1))
  else
    disk_gib=${available_disk:-$disk_gib}
  fi
  [[ -n $disk_gib ]] || exit_with_usage_error "the free space of --cache=$cache on --type=$type" \
    "is unknown. Give --available-disk=GIB, or --skip-estimate."
  $dry_run || issnet=$(find_issnet) || exit_with_usage_error "issnet is not on PATH, and is" \
    "required to check that the run fits. Activate its environment, or give --skip-estimate."

  # On a host, a relative --config is also resolved from the root of the source.
  [[ $issnet != [!/]*/* ]] || issnet=$PWD/$issnet
  (cd "$CLONE_DIRECTORY" && run_command "$issnet" estimate --available-disk="$disk_gib" \
    ${memory_gib:+"--available-memory=$memory_gib"} "${arguments[@]}") || status=$?
  ((status != 0)) || return 0
  if ((status == 1)); then
    log_message "Each host has $disk_gib GiB for ISSNET_CACHE. If the run needs more: $hint"
    log_message "If it needs more memory${memory_gib:+ than $memory_gib GiB}, choose another --type."
  fi
  exit_with_error "$status" "issnet estimate exited with status $status, so nothing was created." \
    "If only the hosts can read the data, give --skip-estimate."
}
