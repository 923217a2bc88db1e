"""Drives a deployment hard through the public client, and checks every outcome.

`plan` says how hard, `scenarios` what is tried, and `runner` in what order.
"""
