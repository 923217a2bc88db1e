"""Runs the service on one machine: gunicorn, the sweeps, and a local worker if asked."""
