"""Whether a host's devices may be given work, and what the scheduler remembers of them."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

from scheduler.errors import ConflictError
from scheduler.records.base import Timestamp
from scheduler.records.controls import Control
from scheduler.records.enums import HostState
from scheduler.records.fleet import ALLOCATED, AVAILABLE, GONE, DeviceInfo, Host, Offer
from scheduler.rules.devices import full_serial
from scheduler.rules.snapshots import with_kept

# Tradefed passes through the last of these on its way to Available.
ALIVE = (AVAILABLE, ALLOCATED, "Checking_Availability")
_MAX_DEVICE_BYTES = 512 * 1024
_NO_CONTROL = Control()


class Obstacle(StrEnum):
    QUARANTINED = "QUARANTINED"
    RESERVED = "RESERVED"


def control_of(host: Host, serial: str) -> Control:
    """For reading only."""
    if not host.controls:
        return _NO_CONTROL
    return host.controls.get(full_serial(host.hostname, serial), _NO_CONTROL)


def edit_control(host: Host, serial: str, **changes: object) -> None:
    """Keeps only the controls that say something, so that most hosts have none."""
    key = full_serial(host.hostname, serial)
    host.controls[key] = msgspec.structs.replace(control_of(host, serial), **changes)
    if host.controls[key] == _NO_CONTROL:
        del host.controls[key]


def obstacle(control: Control, now: Timestamp) -> Obstacle | None:
    if control.reservation and now < control.reservation.until:
        return Obstacle.RESERVED
    if control.quarantine and not is_due_a_trial(control, now):
        return Obstacle.QUARANTINED
    return None


def is_due_a_trial(control: Control, now: Timestamp) -> bool:
    trial_at = control.quarantine.trial_at if control.quarantine else None
    return trial_at is not None and trial_at <= now


def is_healthy(host: Host, device: DeviceInfo) -> bool:
    """Neither dead nor quarantined. One that is busy, reserved or draining is worth waiting for."""
    return device.state in ALIVE and not control_of(host, device.device_serial).quarantine


def require_name_is_free(host: Host, offer: Offer, now: Timestamp) -> None:
    """Two workers under one name would each end the other's polls and deny its devices."""
    is_stranger = offer.worker_id and host.worker_id not in (None, offer.worker_id, *offer.replaces)
    if is_stranger and host.state is HostState.RUNNING and now < (host.expires_at or 0):
        raise ConflictError(
            f'Another worker is running as "{host.hostname}"; it was heard from '
            f"{now - host.seen_at:.0f} s ago. Choose another --name. If it has died, its name is "
            f"free in {(host.expires_at or 0) - now:.0f} s."
        )


def latest_offer(host: Host) -> Offer:
    """The lease call that the host would make now, as far as is known."""
    return Offer(
        hostname=host.hostname,
        cluster=host.cluster or "",
        next_cluster_ids=host.next_cluster_ids,
        device_infos=list(host.devices.values()),
        features=host.features,
        capacity=host.capacity,
        lease_id="",
    )


def note_devices(host: Host, devices: Iterable[DeviceInfo], *, is_all: bool) -> None:
    """Takes the host's latest word. With `is_all`, those that it leaves out are gone."""
    listed = {full_serial(host.hostname, each.device_serial): each for each in devices}
    listed.pop("", None)
    if is_all:
        note_state(host, host.devices.keys() - listed.keys(), GONE)
    for serial in [each for each in host.hidden_serials if each in listed]:
        if listed[serial].state == AVAILABLE:
            host.hidden_serials.remove(serial)
            host.device_digests[serial] = ""  # So that a snapshot brings its record up to date.
        else:
            del listed[serial]
    for serial, device in listed.items():
        host.devices[serial] = with_kept(host.devices.get(serial), device)
    if len(msgspec.json.encode(host.devices)) > _MAX_DEVICE_BYTES:
        host.devices = _those_that_fit(host.devices)


def note_state(host: Host, serials: Iterable[str], state: str) -> None:
    for serial in [full_serial(host.hostname, each) for each in serials]:
        if serial in host.devices:
            device = host.devices[serial]
            host.devices[serial] = msgspec.structs.replace(device, state=state, state_reason=None)


def _those_that_fit(devices: dict[str, DeviceInfo]) -> dict[str, DeviceInfo]:
    """A record's worth, forgetting gone ones first. Leases do not depend on it; explanations do."""
    kept, room = {}, _MAX_DEVICE_BYTES
    for serial, device in sorted(devices.items(), key=lambda item: item[1].state == GONE):
        room -= len(msgspec.json.encode([serial, device]))
        if room >= 0:
            kept[serial] = device
    return kept
