"""Soft shard affinity: a shard runs where it ran last, and moves only off an unhealthy device."""

from collections import deque
from collections.abc import Mapping, Sequence

from scheduler.records.placements import Placement, PlacementReason


def place(
    previous: Sequence[str | None], healthy: Mapping[str, bool], *, strict: bool = False
) -> list[Placement]:
    """One device for each shard, given each shard's last and the health of every eligible one.

    There must be as many eligible devices as shards. Shards with no device choose before those on
    an unhealthy one, so a healthy pairing is never broken to make room.
    """
    placed = {
        shard: Placement(serial, PlacementReason.KEPT)
        for shard, serial in enumerate(previous)
        if serial is not None and (strict or serial in healthy)
    }
    good, bad = spares(healthy, [placement.serial for placement in placed.values()])
    kept = list(placed)
    for shard, last in enumerate(previous):
        if shard not in placed:
            reason = PlacementReason.FIRST if last is None else PlacementReason.MOVED
            placed[shard] = Placement((good or bad).popleft(), reason, last)
    for shard in kept:
        if good and not strict and not healthy[placed[shard].serial]:
            placed[shard] = Placement(good.popleft(), PlacementReason.MOVED, placed[shard].serial)
    return [placed[shard] for shard in range(len(previous))]


def spares(healthy: Mapping[str, bool], taken: Sequence[str]) -> tuple[deque[str], deque[str]]:
    """The healthy and the unhealthy devices that no shard has, each in a fixed order."""
    free = sorted(healthy.keys() - set(taken))
    return deque(s for s in free if healthy[s]), deque(s for s in free if not healthy[s])
