"""Finds devices for a task among those that one lease call offers.

Matching is exact: slots are matched to devices within a group, and requested groups to device
groups, both by augmenting paths. So if an assignment exists it is found, whatever the order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from scheduler.records.fleet import ALLOCATED, AVAILABLE, DeviceInfo, Offer
from scheduler.records.tasks import Requirements, Slot
from scheduler.rules import devices

ARGV = "argv"
"""The feature of running a list of words as it is."""
MANAGED = "managed"
"""The feature of fetching test resources, running set-up scripts and collecting output files."""
_TRADEFED_FEATURES = frozenset({MANAGED})


class FreeDevice(NamedTuple):
    serial: str
    run_target: str
    attributes: dict[str, str]

    def fills(self, slot: Slot) -> bool:
        return self.run_target == slot.run_target and all(
            devices.holds(condition, self.attributes) for condition in slot.conditions
        )


class Pool:
    """The device groups that a host has free, which shrinks as tasks take them."""

    def __init__(self, offer: Offer) -> None:
        self._features = frozenset(offer.features) or _TRADEFED_FEATURES
        self._groups = [
            free
            for members in _grouped(offer.device_infos)
            if (free := _free_devices(members, offer.hostname))
        ]

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def devices(self) -> list[FreeDevice]:
        return [device for group in self._groups for device in group]

    def match(self, requirements: Requirements) -> list[str] | None:
        """The serials that would serve, in slot order, or None."""
        if not self._features.issuperset(requirements.features):
            return None

        @cache
        def serials(wanted: int, offered: int) -> list[str] | None:
            return _fill(requirements.groups[wanted], self._groups[offered])

        pairs = _pair_up(
            len(requirements.groups), len(self._groups), lambda w, o: serials(w, o) is not None
        )
        if len(pairs) < (1 if requirements.allow_partial else len(requirements.groups)):
            return None
        return [serial for pair in pairs for serial in serials(*pair) or ()]

    def take(self, serials: Iterable[str]) -> None:
        """A task has the whole of every group that it touches."""
        taken = set(serials)
        self._groups = [
            group for group in self._groups if taken.isdisjoint(device.serial for device in group)
        ]


def _grouped(infos: Iterable[DeviceInfo]) -> Iterable[list[DeviceInfo]]:
    groups: dict[tuple[str, str], list[DeviceInfo]] = defaultdict(list)
    for serial, info in {info.device_serial: info for info in infos}.items():
        groups[(info.group_name, "") if info.group_name else ("", serial)].append(info)
    return groups.values()


def _free_devices(members: list[DeviceInfo], hostname: str) -> list[FreeDevice]:
    if any(member.state == ALLOCATED for member in members):
        return []
    return [
        FreeDevice(member.device_serial, member.run_target, devices.attributes(member, hostname))
        for member in members
        if member.state == AVAILABLE and member.device_serial and member.run_target
    ]


def _fill(slots: Sequence[Slot], group: Sequence[FreeDevice]) -> list[str] | None:
    if len(slots) > len(group):
        return None
    pairs = _pair_up(len(slots), len(group), cache(lambda s, d: group[d].fills(slots[s])))
    return [group[d].serial for _, d in pairs] if len(pairs) == len(slots) else None


def _pair_up(needs: int, supplies: int, suits: Callable[[int, int], bool]) -> list[tuple[int, int]]:
    """A largest set of (need, supply) pairs, in order of need. Earlier needs are served first."""
    holders: dict[int, int] = {}

    def serve(need: int, tried: set[int]) -> bool:
        # Unheld supplies first, so that nobody is moved without cause.
        for supply in sorted(range(supplies), key=holders.__contains__):
            if supply not in tried and suits(need, supply):
                tried.add(supply)
                if supply not in holders or serve(holders[supply], tried):
                    holders[supply] = need
                    return True
        return False

    for need in range(needs):
        serve(need, set())
    return sorted((need, supply) for supply, need in holders.items())
