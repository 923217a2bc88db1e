"""Keeps hosts and their devices as the hosts report them.

A host remembers a digest of what it last said of each device, so a snapshot reads and writes only
the devices that changed.
"""

import logging
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from scheduler import tags
from scheduler.errors import ForbiddenError, NotFoundError
from scheduler.records.access import Caller
from scheduler.records.base import Timestamp, digest, position
from scheduler.records.controls import Control
from scheduler.records.enums import HostState
from scheduler.records.fleet import (
    ALLOCATED,
    AVAILABLE,
    GONE,
    Device,
    Host,
    HostEvent,
    Offer,
    device_key,
    devices_by_host,
    devices_by_serial,
    host_key,
    hosts_by_serial,
)
from scheduler.rules import access, availability, snapshots
from scheduler.service import Service
from scheduler.settings import Settings
from scheduler.store import Transaction

log = logging.getLogger(__name__)


class DeviceView(NamedTuple):
    device: Device
    host: Host
    control: Control


class HostView(NamedTuple):
    host: Host
    devices: list[DeviceView]


def timeout_seconds(settings: Settings, is_worker: bool) -> float:
    return settings.worker_timeout_seconds if is_worker else settings.host_timeout_seconds


def seen(service: Service, tx: Transaction, hostname: str, is_worker: bool | None) -> Host:
    """The host, made if it is new, after a sign of life. The caller stores it."""
    now = service.clock()
    host = tx.get(Host, host_key(hostname)) or Host(hostname=hostname, seen_at=now)
    host.seen_at = now
    if is_worker is not None:
        host.is_worker = is_worker
    host.expires_at = now + timeout_seconds(service.settings, host.is_worker)
    return host


def note_offer(service: Service, tx: Transaction, offer: Offer) -> Host:
    """The host after a lease call, whose word on its devices is newer than any snapshot's."""
    if known := tx.get(Host, host_key(offer.hostname)):
        availability.require_name_is_free(known, offer, service.clock())
    host = seen(service, tx, offer.hostname, offer.from_worker)
    if offer.worker_id not in (None, host.worker_id):
        host.worker_id, host.state = offer.worker_id, HostState.RUNNING
    if offer.device_infos:
        host.asked_at, host.features = host.seen_at, offer.features
        host.capacity = offer.capacity
        host.cluster, host.next_cluster_ids = offer.cluster, offer.next_cluster_ids
        availability.note_devices(host, offer.device_infos, is_all=False)
    tx.put(host)
    return host


def apply_host_events(service: Service, events: Iterable[HostEvent], caller: Caller) -> None:
    """An event that is not the caller's to send is passed over, like any other bad one."""
    for event in events:
        try:
            service.transact(partial(_apply, service, caller, event))
        except ForbiddenError as error:
            log.warning("Ignored a host event sent with token %s. %s", caller.token_id, error)


def _apply(service: Service, caller: Caller, event: HostEvent, tx: Transaction) -> None:
    clusters = [event.cluster, *event.next_cluster_ids]
    if caller.hostname is None and (known := tx.get(Host, host_key(event.hostname))):
        clusters.append(known.cluster)  # Nor may it take over a host of another cluster.
    access.require_speaks_for(caller, event.hostname, [name for name in clusters if name])
    is_worker = event.test_harness == snapshots.WORKER_HARNESS if event.test_harness else None
    host = seen(service, tx, event.hostname, is_worker)
    tx.put(host)
    # Whole seconds, as hosts send them, so that events of one second apply in order of arrival.
    event_time = int(min(event.time, host.seen_at))
    if event_time < host.last_event_time:
        return
    host.last_event_time = event_time
    host.state = snapshots.state_after(host, event)
    if snapshots.is_snapshot(event):
        host.cluster = event.cluster or host.cluster
        host.next_cluster_ids = event.next_cluster_ids
        host.lab_name = event.lab_name or host.lab_name
        host.host_group = event.host_group or host.cluster
        host.pools = event.pools or event.next_cluster_ids
        host.test_harness = event.test_harness or host.test_harness
        host.test_harness_version = event.test_harness_version or host.test_harness_version
        host.extra_info = event.data
        _apply_devices(tx, host, event)


def _apply_devices(tx: Transaction, host: Host, snapshot: HostEvent) -> None:
    listed = snapshots.listed_devices(snapshot)
    digests = {serial: digest(msgspec.json.encode(info)) for serial, info in listed.items()}
    changed = [serial for serial in listed if digests[serial] != host.device_digests.get(serial)]
    tx.prefetch((Device, device_key(host.hostname, serial)) for serial in changed)
    for serial in changed:
        known = tx.get(Device, device_key(host.hostname, serial))
        info = snapshots.device_after(known.info if known else None, listed[serial], host)
        tx.put(Device(hostname=host.hostname, info=info, updated_at=host.seen_at))
    if snapshots.is_complete(snapshot):
        _lose_devices(tx, host, host.device_digests.keys() - listed.keys(), host.seen_at)
    host.device_digests |= digests
    is_all = snapshots.is_complete(snapshot)
    availability.note_devices(host, snapshots.real_devices(snapshot), is_all=is_all)
    _untag_the_dead(tx, host)


def _untag_the_dead(tx: Transaction, host: Host) -> None:
    working = {s for s, device in host.devices.items() if device.state in (AVAILABLE, ALLOCATED)}
    tags.take_off(tx, host, host.controls.keys() - working)


def _lose_devices(tx: Transaction, host: Host, serials: Iterable[str], now: Timestamp) -> None:
    keys = {serial: device_key(host.hostname, serial) for serial in serials}
    tx.prefetch((Device, key) for key in keys.values())
    for serial, key in keys.items():
        device = tx.require(Device, key)
        device.info.state, device.updated_at = GONE, now
        tx.put(device)
        del host.device_digests[serial]


def lose_host(tx: Transaction, host: Host, now: Timestamp) -> None:
    """Its attempts are left to their own timeouts."""
    host.state, host.expires_at, host.hold = HostState.GONE, None, None
    availability.note_state(host, host.devices, GONE)
    _untag_the_dead(tx, host)
    _lose_devices(tx, host, list(host.device_digests), now)
    tx.put(host)


def host(service: Service, hostname: str) -> HostView:
    found = service.store.get(Host, host_key(hostname))
    if found is None:
        raise NotFoundError(f'There is no host "{hostname}".')
    devices = service.store.walk(devices_by_host, position(hostname))
    return HostView(found, [_view(service, each, found) for each in devices])


def device(service: Service, serial: str, hostname: str | None = None) -> DeviceView:
    """On the named host, or else where it was seen last."""
    store = service.store
    if hostname:
        found = store.get_existing(Device, [device_key(hostname, serial)])
    else:
        found = store.first(devices_by_serial, position(serial), 1)
    if found and (its_host := store.get(Host, host_key(found[0].hostname))):
        return _view(service, found[0], its_host)
    for its_host in store.first(hosts_by_serial, position(serial), 20):
        if hostname in (
            None,
            its_host.hostname,
        ):  # Offered in a lease call, but in no snapshot yet.
            info = its_host.devices[serial]
            offered = Device(hostname=its_host.hostname, info=info, updated_at=its_host.seen_at)
            return _view(service, offered, its_host)
    raise NotFoundError(f'There is no device "{serial}".')


def _view(service: Service, device: Device, host: Host) -> DeviceView:
    control = availability.control_of(host, device.info.device_serial)
    if control.reservation and control.reservation.until <= service.clock():
        control = msgspec.structs.replace(control, reservation=None)
    return DeviceView(device, host, control)
