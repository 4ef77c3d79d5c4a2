# shellcheck shell=bash
# The command of each pod. $1 is the base64 of NUL-terminated words: ISSNET_CACHE, and then issnet's
# arguments. In that form no shell, YAML parser or Kubernetes $(NAME) expansion can change them.
set -euo pipefail

words=()
while IFS= read -r -d '' word; do
  words+=("$word")
done < <(base64 --decode <<<"$1")

export ISSNET_CACHE=${words[0]}
exec issnet --distributed=auto "${words[@]:1}"
