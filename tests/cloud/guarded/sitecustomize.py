"""With this folder on its PYTHONPATH, a process ends as soon as the guard refuses it anything."""

import os
import runpy
from pathlib import Path


def _end(host):
    os.write(2, f"No test may reach for {host}.\n".encode())
    os._exit(70)


runpy.run_path(str(Path(__file__).parents[1] / "guard.py"))["Guard"](_end).install()
