"""The service over HTTP. A handler parses, calls one use case and serialises."""
