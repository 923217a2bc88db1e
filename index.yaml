# Shardyard needs no composite index. Each of its queries is a range over one property, which
# Datastore indexes by itself. The tests run with this file enforced, so that stays true.
indexes: []
