"""The store on Firestore in Datastore mode, through google-cloud-ndb.

`store` is the port's methods and their retries, `entities` is how any record is kept, and `stub`
is what passes between ndb and the network.
"""

from scheduler.store.datastore.store import DatastoreStore

__all__ = ["DatastoreStore"]
