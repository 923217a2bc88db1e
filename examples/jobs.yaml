# From the repository's root: shardyard run --file examples/jobs.yaml
defaults:
  input: examples/count_primes.py
  timeout: 5m

jobs:
  - name: primes
    command: python3 examples/count_primes.py
    shards: 4
  - name: compiles
    command: [python3, -m, py_compile, examples/count_primes.py]
    env:
      PYTHONOPTIMIZE: 2
