"""The benchmarks. Each module here is one, with a `measure(folder)` that yields its figures."""
