#!/usr/bin/env bash
# Installs the package outside the checkout and uses it there: a dataset build, the demo (cut short)
# and predictions. It installs a freshly built wheel, or the requirement given:
#   bash tools/check_install.sh "git+file://$PWD"
set -euo pipefail
cd "$(dirname "$0")/.."
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

python -m uv build --quiet --wheel --out-dir "$scratch/dist"
python -m uv venv --quiet "$scratch/venv"
python -m uv pip install --quiet --python "$scratch/venv" "${1:-$(echo "$scratch"/dist/*.whl)}"

cd "$scratch"
export PATH="$scratch/venv/bin:$PATH" TFDS_DATA_DIR="$scratch/data"
python -m avsal_jax.main --config=demo --workdir=run \
  --config.train.steps=2 --config.data.max_videos=2 --config.evaluation.without=False
avsal predict run/overlay.mp4 -o own.npz --checkpoint run
avsal predict run/overlay.mp4 -o shipped.csv
ls run/evaluations/*/report.html run/metrics.json own.npz shipped.csv
