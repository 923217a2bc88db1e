"""Starts workers when work waits, and stops them when it is done.

    server --records, wishlist--> planner --actions--> loop --records first--> server
    cloud  --listing------------>    ^                   '----then calls-----> cloud
                                     '------ how earlier calls ended ------------'

The planner is a pure function. The loop keeps nothing that it could not afford to lose.
"""
