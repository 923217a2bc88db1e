#!/bin/sh
# Builds the wheel, runs the suite against it on the lab, and leaves report.xml.
# Workers need python3 with pip and pytest. Arguments go to `shardyard run`.
set -eu
cd "$(dirname "$0")"

rm -rf build dist
python3 -m pip wheel --quiet --no-deps --wheel-dir dist .

# The wheel goes into the task's own folder, and PYTHONPATH puts that first. A plain `pip install`
# would keep a copy of the same version that is already on the worker, and test that instead.
exec shardyard run --name romans --shards 2 \
    --input dist/*.whl --input tests --input pyproject.toml \
    --setup 'python3 -m pip install --quiet --no-index --no-deps --target site dist/*.whl' \
    --env PYTHONPATH=site \
    --split 'tests/**/test_*.py' \
    --results results.xml --junit report.xml \
    "$@" -- python3 -m pytest --junitxml results.xml '{files}'
