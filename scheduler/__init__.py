"""The service, with no HTTP in it: records, rules, use cases and the ports that they stand on."""
