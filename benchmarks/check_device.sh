#!/usr/bin/env bash
# Measures and tests the accelerator path on this machine's device, with a Python that already has
# the dependencies, pytest-xdist and PyTorch. It installs nothing: add any that an accelerator's image
# lacks, such as pydantic, to $PYTHONPATH.
#
#   benchmarks/check_device.sh OUTPUT_DIRECTORY [PART ...]
#
# Parts: table, small, finetune, teacher and tests (the default), and precision. All but table and
# tests need $ISSNET_TEST_DATA. $VGG is a file of VGG weights, for a machine without a network.
set -euo pipefail
output_directory=$(realpath "${1:?usage: check_device.sh OUTPUT_DIRECTORY [PART ...]}")
shift
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
if ! "$python" -c 'import issnet_jax.api'; then
  echo "$python cannot import issnet_jax. Install its dependencies, or add them to PYTHONPATH." >&2
  exit 1
fi
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
mkdir -p "$output_directory"
export XLA_PYTHON_CLIENT_PREALLOCATE=false
data_flags=("--config.data.root=${ISSNET_TEST_DATA:-}" "--config.teacher.vgg=${VGG:-vgg16}")

# Runs issnet from empty caches, in the workdir $1.
time_issnet() {
  local workdir=$work_directory/$1
  shift
  time ISSNET_CACHE=$workdir-cache "$python" -m issnet_jax.main --workdir="$workdir" \
    "${data_flags[@]}" "$@"
}

run_part() {
  case $1 in
  table)
    "$python" -m benchmarks.speed.compare --config.precision=auto --together=10 \
      --only={64,224}' px, 5-shot' --only=student --only={teacher,stylize,resnet10,small}', 224'
    ;;
  small) time_issnet small --config=small ;;
  finetune)
    time_issnet finetune --config=finetune --config.data.targets=eurosat \
      --config.finetune.{n_shot=5,augment=false} \
      --config.finetune.model="$ISSNET_TEST_DATA/reference/resnet10.safetensors"
    ;;
  teacher)
    time_issnet teacher --config=teacher --config.data.{source=source,styles='styles/*'} \
      --config.{data.max_per_class=100,stylized.copies=1,teacher.steps=5000,precision=auto} &&
      cp "$work_directory"/teacher/teacher/{grid.png,metrics.jsonl} "$output_directory"
    ;;
  tests)
    "$python" -m pytest --numprocesses=6 \
      tests/compatibility/test_pytorch_parity.py tests/unit/test_{losses,augment}.py \
      tests/unit/{ops/test_accelerator,training/test_input_pipeline}.py \
      tests/unit/{models/test_teacher,steps/test_steps}.py
    ;;
  precision)
    "$python" -m benchmarks.accuracy.precision "$work_directory/precision" --seeds=3 --jobs=6 \
      --config=small "${data_flags[@]}"
    ;;
  *) echo "Unknown part $1." && return 1 ;;
  esac
}

[[ $# -gt 0 ]] || set -- table small finetune teacher tests
status=0
for part in "$@"; do
  run_part "$part" 2>&1 | tee "$output_directory/$part.log" || status=1
done
exit "$status"
