"""The server's half of autoscaling. It knows no cloud, and decides nothing about scale.

`tenure` lets one autoscaler hold a pool, `nodes` and `changes` keep its records, `wishlist` reads
its demand from the queues, `enrolment` gives its workers tokens, and `status` shows it to people.
"""
