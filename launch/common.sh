# shellcheck shell=bash disable=SC2034 # the variables are read by the scripts that source this
# Option parsing, quoting and --dry-run for the launch scripts. Compatible with bash 3.2.

LAUNCH_DIRECTORY=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
CLONE_DIRECTORY=${LAUNCH_DIRECTORY%/*}
STATE_DIRECTORY=${XDG_STATE_HOME:-$HOME/.local/state}/issnet
PYTHON_VERSION=3.14
TRANSIENT_STATUS=75 # EX_TEMPFAIL

dry_run=false
arguments=() # those after --, for issnet

log_message() {
  printf '%s\n' "$*" >&2
}

# Usage: exit_with_error STATUS MESSAGE...
exit_with_error() {
  local status=$1
  shift
  log_message "${0##*/}: $*"
  exit "$status"
}

exit_with_usage_error() {
  exit_with_error 2 "$@"
}

print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Usage: parse_options 'VALUED_NAME ...' 'SWITCH_NAME ...' WORD...
# Stores --a-b=VALUE or --a-b VALUE in $a_b, `true` for a switch, and the words after -- in
# $arguments.
parse_options() {
  local valued=" ${1//[[:space:]]/ } " switches=" dry-run $2 " flag
  shift 2
  while (($#)); do
    flag=${1%%=*}
    flag=${flag#--}
    if [[ $1 == -- ]]; then
      shift
      arguments=("$@")
      return
    elif [[ $1 == -h || $1 == --help ]]; then
      print_usage
      exit 0
    elif [[ $1 == "--$flag" && $switches == *" $flag "* ]]; then
      printf -v "${flag//-/_}" true
    elif [[ $1 == "--$flag="* && $valued == *" $flag "* ]]; then
      printf -v "${flag//-/_}" %s "${1#*=}"
    elif [[ $1 == "--$flag" && $valued == *" $flag "* && $# -gt 1 ]]; then
      printf -v "${flag//-/_}" %s "$2"
      shift
    else
      exit_with_usage_error "invalid option $1. Arguments for issnet go after --. See --help."
    fi
    shift
  done
}

# Usage: require_options VARIABLE...
require_options() {
  local option
  for option; do
    [[ -n ${!option} ]] || exit_with_usage_error "--${option//_/-} is required. See --help."
  done
}

# Usage: validate_options REGEX DESCRIPTION VARIABLE...
# An empty variable is an option that was not given, and is valid.
validate_options() {
  local regex="^($1)\$" description=$2 option
  shift 2
  for option; do
    [[ -z ${!option} || ${!option} =~ $regex ]] ||
      exit_with_usage_error "invalid --${option//_/-}=${!option}: expected $description."
  done
}

validate_positive_integers() {
  validate_options '[1-9][0-9]*' 'an integer >= 1' "$@"
}

validate_nonnegative_integers() {
  validate_options '0|[1-9][0-9]*' 'an integer >= 0' "$@"
}

# Prints the last value of the flag $1 in issnet's arguments. Fails if the flag is missing.
get_argument() {
  local argument previous='' value='' is_found=false
  for argument in ${arguments[@]+"${arguments[@]}"}; do
    if [[ $previous == "$1" ]]; then
      value=$argument
    elif [[ $argument == "$1" ]]; then
      is_found=true
    elif [[ $argument == "$1="* ]]; then
      is_found=true value=${argument#*=}
    fi
    previous=$argument
  done
  printf %s "$value"
  $is_found
}

has_argument() {
  get_argument "$1" >/dev/null
}

# Rejects issnet arguments that cannot be repeated after a preemption.
validate_resumable_arguments() {
  has_argument --config ||
    exit_with_usage_error "give issnet's arguments after --, such as -- --config=paper."
  if has_argument --restart; then
    exit_with_usage_error "--restart would discard the work at each relaunch. Use another --workdir."
  fi
}

require_workdir_argument() {
  [[ -n $(get_argument --workdir) ]] ||
    exit_with_usage_error "a host's disk is lost at preemption. Give issnet --workdir=gs://BUCKET/PATH."
}

# Prints text that a POSIX shell parses as exactly these words. The %q of bash 3.2 does not
# escape a leading ~.
quote_words() {
  local word separator='' quote=\' escaped_quote="'\"'\"'" plain='^[A-Za-z0-9_./:=,@%+-]+$'
  for word; do
    [[ $word =~ $plain ]] || word=$quote${word//$quote/$escaped_quote}$quote
    printf %s "$separator$word"
    separator=' '
  done
}

# Runs a command, or with --dry-run prints it.
run_command() {
  if $dry_run; then
    quote_words "$@"
    echo
  else
    "$@"
  fi
}

# Prints the CRC of the standard input.
compute_checksum() {
  cksum | cut -d ' ' -f 1
}

# Prints --project, or else gcloud's default project.
get_project() {
  local project_id=${project:-}
  if [[ -z $project_id ]]; then
    if $dry_run; then project_id=PROJECT; else project_id=$(gcloud config get project) || true; fi
  fi
  [[ -n $project_id ]] || exit_with_usage_error "--project is required: gcloud has no default project."
  printf %s "$project_id"
}
