"""The real store, with a record of what passes through it and faults that a test can ask for."""

from scheduler.errors import UnavailableError
from scheduler.store import Store


class WatchedStore(Store):
    def __init__(self, store):
        self._store = store
        self.fetched = []
        """The kind and key of every record read outside a transaction."""
        self.scanned = []
        self.commits = []
        """The writes of each transaction."""
        self._faults = []

    def forget(self):
        self.fetched, self.scanned, self.commits = [], [], []

    def plan(self, *faults):
        """Decides the next transactions: "commit", "fail", "commit unseen" or "run twice".

        A function in place of a word is called first, as a rival that wins a race.
        """
        self._faults = list(faults)

    @property
    def kinds_written(self):
        return sorted(kind.__name__ for writes in self.commits for kind, _ in writes)

    def transact(self, body):
        fault = self._faults.pop(0) if self._faults else "commit"
        if fault == "fail":
            raise UnavailableError("The store is down.")
        if fault == "run twice":
            self._store.transact(body)
        elif callable(fault):
            fault()
        result, tx = self._store.transact(lambda tx: (body(tx), tx))
        self.commits.append(tx.writes)
        if fault == "commit unseen":
            raise UnavailableError("The store did not answer.")
        return result

    def fetch(self, refs):
        records = self._store.fetch(refs)
        self.fetched += refs
        return records

    def scan(self, index, start, stop, limit):
        entries = self._store.scan(index, start, stop, limit)
        self.scanned += entries
        return entries

    def count(self, index, prefix, cap):
        return self._store.count(index, prefix, cap)

    def allocate_id(self):
        return self._store.allocate_id()

    def close(self):
        self._store.close()
