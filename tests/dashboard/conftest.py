from tests.integration.conftest import blobs, lab, watched

__all__ = ["blobs", "lab", "watched"]
