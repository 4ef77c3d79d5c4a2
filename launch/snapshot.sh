# shellcheck shell=bash disable=SC2154 # common.sh defines the other variables
# A run's snapshot: the code and the dependency versions of its first launch, which every later
# launch installs again. It is a directory on the user's machine that holds:
#
#   issnet-source/     the part of the clone that is installed
#   id                 a string that changes whenever issnet-source/ is replaced
#   requirements.txt   the version of every dependency, written by the first installation
#   image              on GKE, the container image that was built from the above

snapshot='' refresh='' # options

# Copies the files that an installation needs, and no data or runs, to the new directory $1.
copy_source() {
  mkdir -p "$1" &&
    COPYFILE_DISABLE=1 tar -C "$CLONE_DIRECTORY" --exclude=__pycache__ -cf - \
      pyproject.toml README.md LICENSE issnet_jax configs | tar -C "$1" -xf -
}

validate_snapshot_options() {
  validate_options 'code|all' 'code or all' refresh
  if [[ -n $snapshot && -e $snapshot && ! -f $snapshot/id && -n $(ls -A "$snapshot") ]]; then
    exit_with_usage_error "invalid --snapshot=$snapshot: expected a snapshot or an empty directory."
  fi
}

# Sets $snapshot, unless it was given, to the directory for issnet's --workdir.
select_snapshot() {
  local workdir basename
  [[ -z $snapshot ]] || return 0
  workdir=$(get_argument --workdir)
  while [[ $workdir == */ ]]; do workdir=${workdir%/}; done
  basename=$(printf %s "${workdir##*/}" | LC_ALL=C tr -c 'A-Za-z0-9_.-' _)
  snapshot=$STATE_DIRECTORY/snapshots/$basename-$(printf %s "$workdir" | compute_checksum)
}

# Moves the source directory $1 into the snapshot. The dependency versions are kept only for
# --refresh=code with an unchanged pyproject.toml.
replace_snapshot_source() {
  if [[ $refresh == code ]] && cmp -s "$1/pyproject.toml" "$snapshot/issnet-source/pyproject.toml"; then
    log_message "Saving this clone's code in $snapshot. The dependency versions are unchanged."
  else
    log_message "Saving this clone's code in $snapshot. The dependencies will be resolved."
    rm -f "$snapshot/requirements.txt"
  fi
  mkdir -p "$snapshot"
  echo "$(date -u +%Y%m%d-%H%M%S)-$$" >"$snapshot/id"
  rm -rf "$snapshot/issnet-source" "$snapshot/image"
  mv "$1" "$snapshot/issnet-source"
}

# Creates the snapshot at the first launch or with --refresh, and otherwise keeps it.
prepare_snapshot() {
  local staging_directory
  select_snapshot
  ! $dry_run || return 0
  staging_directory=$(mktemp -d)
  copy_source "$staging_directory/issnet-source"
  if [[ -n $refresh || ! -d $snapshot/issnet-source ]]; then
    replace_snapshot_source "$staging_directory/issnet-source"
  else
    log_message "Using the code and the dependency versions in $snapshot."
    diff -r "$staging_directory/issnet-source" "$snapshot/issnet-source" >/dev/null 2>&1 ||
      log_message "Warning: this clone differs from the snapshot. --refresh=code installs the clone."
  fi
  rm -rf "$staging_directory"
}

has_requirements() {
  [[ -s $snapshot/requirements.txt ]]
}

# Stores the text $1 as the snapshot's dependency versions. Fails if it is empty.
save_requirements() {
  [[ -n $1 ]] && printf '%s\n' "$1" >"$snapshot/requirements.tmp" &&
    mv "$snapshot/requirements.tmp" "$snapshot/requirements.txt"
}
