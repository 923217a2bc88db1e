"""Makes `python -m shardyard` the same as the `shardyard` script."""

from shardyard.cli import main

if __name__ == "__main__":
    main()
