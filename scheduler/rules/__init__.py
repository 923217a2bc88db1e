"""The rules of scheduling, as functions of records. Nothing here reads a store or a clock."""
