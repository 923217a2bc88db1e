"""The store on Firestore in Datastore mode, through google-cloud-ndb.

`store` is the port's methods and their retries, `entities` is how any record is kept, `stub` is
what passes between ndb and the network, and `turns` keeps a process from contending with itself.
"""

from scheduler.store.datastore.store import DatastoreStore

__all__ = ["DatastoreStore"]
