"""The messages of the API, as marshmallow schemas."""
