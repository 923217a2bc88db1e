"""Finds the hosts and devices that could serve some requirements, whatever they are doing now."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from msgspec import structs

from scheduler import tags
from scheduler.records.base import END, SEPARATOR, Timestamp, part, position
from scheduler.records.controls import Blocklist, Tag
from scheduler.records.fleet import Host, hosts_by_cluster, hosts_by_run_target
from scheduler.records.tasks import Requirements, Task
from scheduler.rules import availability
from scheduler.rules.matching import Pool
from scheduler.rules.prospects import Prospects, stale_tags
from scheduler.store import Ref, Store, Transaction

_MAX_HOSTS = 5000
_MAX_CLUSTERS = 100


def hosts_with(store: Store, requirements: Requirements, page_size: int = 500) -> Iterator[Host]:
    """The hosts of the cluster that have a device of the first run target asked for."""
    prefix = position(requirements.cluster, requirements.groups[0][0].run_target)
    return store.walk(hosts_by_run_target, prefix, page_size=page_size)


def health_of_eligible(store: Store, requirements: Requirements) -> dict[str, bool]:
    """By serial, for a command of one device, whether each device that fits it is healthy."""
    found: dict[str, bool] = {}
    slot = requirements.groups[0][0]
    for host in hosts_with(store, requirements):
        pool = Pool(availability.latest_offer(host), counting=None)
        if pool.has_features_for(requirements):
            for device in pool.devices:
                if device.fills(slot):  # One that has moved is gone from its earlier host.
                    healthy = availability.is_healthy(host, device.info)
                    found[device.serial] = found.get(device.serial, False) or healthy
    return found


def blocklist_refs(host: Host) -> list[Ref]:
    return [(Blocklist, part(host.lab_name))] if host.lab_name else []


def is_blocked(source: Store | Transaction, host: Host) -> bool:
    return any(source.get(kind, key) for kind, key in blocklist_refs(host))


def with_hold(store: Store, prospects: Prospects) -> Prospects:
    """Takes up the host's recorded hold, unless its task has left the queue or no longer fits."""
    host = prospects.host
    task = store.get(Task, host.hold.task_key) if host.hold else None
    if (
        task
        and task.held_by == host.hostname
        and task.requirements.cluster in prospects.offer.clusters
    ):
        prospects.hold_for(task)
    return prospects


def cluster_names(store: Store) -> set[str]:
    names: set[str] = set()
    start = ""
    for _ in range(_MAX_CLUSTERS):
        if not (entries := store.scan(hosts_by_cluster, start, END, 1)):
            break
        names.update(entries[0].record.clusters)
        start = entries[0].position.partition(SEPARATOR)[0] + SEPARATOR + END
    return names


class Cluster:
    """A cluster's hosts, each as its next lease call would find it."""

    def __init__(self, store: Store, name: str, now: Timestamp) -> None:
        self._store = store
        self.now = now
        self.hosts = list(islice(store.walk(hosts_by_cluster, position(name)), _MAX_HOSTS))
        self.device_count = sum(len(host.devices) for host in self.hosts)
        self._tag_named = tags.reader(store)
        self._blocked: dict[str | None, bool] = {}
        self._prospects: dict[str, Prospects] = {}

    @cached_property
    def pools(self) -> list[Pool]:
        return [Pool(availability.latest_offer(host), counting=None) for host in self.hosts]

    def hosts_that_may_fit(self, wanted: Requirements) -> list[Host]:
        run_targets = {slot.run_target for group in wanted.groups for slot in group}
        conditions = wanted.groups[0][0].conditions if wanted.slot_count == 1 else ()
        for condition in conditions:
            if (condition.name, condition.operator) == ("device_serial", "="):
                return self._hosts_by_serial.get(condition.value, [])
        return [
            host
            for host in self.hosts
            if any(device.run_target in run_targets for device in host.devices.values())
        ]

    @cached_property
    def _hosts_by_serial(self) -> dict[str, list[Host]]:
        found: dict[str, list[Host]] = {}
        for host in self.hosts:
            for device in host.devices.values():
                found.setdefault(device.device_serial, []).append(host)
        return found

    def prospects(self, host: Host) -> Prospects:
        if host.hostname not in self._prospects:
            offer = availability.latest_offer(host)
            # A lease call begins by dropping stale tags. This copy of the host is never stored.
            dropped = Counter[str | None]()
            for serial in stale_tags(host, offer, self._tag_named, self.now):
                dropped[availability.control_of(host, serial).tag] += 1
                availability.edit_control(host, serial, tag=None)

            def tag_named(name: str) -> Tag:
                tag = self._tag_named(name)
                return structs.replace(tag, held=tag.held - dropped[name])

            if host.lab_name not in self._blocked:
                self._blocked[host.lab_name] = is_blocked(self._store, host)
            blocked = self._blocked[host.lab_name]
            self._prospects[host.hostname] = with_hold(
                self._store, Prospects(offer, host, tag_named, self.now, is_blocked=blocked)
            )
        return self._prospects[host.hostname]
