"""A job that shards itself: it counts the primes in its own part of a range."""

import math
import os

LIMIT = 400_000

index = int(os.environ["SHARDYARD_SHARD_INDEX"])
count = int(os.environ["SHARDYARD_SHARD_COUNT"])
numbers = range(max(LIMIT * index // count, 2), LIMIT * (index + 1) // count)
primes = sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)
print(f"{primes} primes from {numbers.start} to {numbers.stop - 1}")
