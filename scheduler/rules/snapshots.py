"""What a host's events say about the host and its devices."""

from msgspec import structs

from scheduler.records.enums import DeviceType, HostState
from scheduler.records.fleet import AVAILABLE, DeviceInfo, Host, HostEvent
from scheduler.rules import devices

WORKER_HARNESS = "SHARDYARD"
_TRADEFED_HARNESS = "TRADEFED"
_START_TIME = "test_harness_start_time_ms"
_WARM_UP_SECONDS = 120
# A busy or offline device cannot be asked for these, so its host sends placeholders.
_READ_WHILE_AVAILABLE = ("run_target", "product", "product_variant", "sim_state", "sim_operator")
_ANNOUNCED_STATES = (HostState.RUNNING, HostState.QUITTING, HostState.KILLING)


def is_snapshot(event: HostEvent) -> bool:
    return event.type in ("DeviceSnapshot", "DEVICE_SNAPSHOT")


def state_after(host: Host, event: HostEvent) -> HostState:
    if is_snapshot(event):
        restarted = _start_time(event.data) > _start_time(host.extra_info)
        if restarted or host.state in (HostState.UNKNOWN, HostState.GONE):
            return HostState.RUNNING
    elif event.type in ("HostStateChanged", "HOST_STATE_CHANGED"):
        announced = (event.state or "").upper()
        if announced in _ANNOUNCED_STATES:
            return HostState(announced)
    return host.state


def is_complete(snapshot: HostEvent) -> bool:
    """Tradefed's first snapshots are empty or partial. Both times here are by the host's clock."""
    return snapshot.time - _start_time(snapshot.data) > _WARM_UP_SECONDS


def _start_time(data: dict[str, str]) -> float:
    return float(devices.number(data.get(_START_TIME, "")) or 0) / 1000


def real_devices(snapshot: HostEvent) -> list[DeviceInfo]:
    """A loopback serial is the adb connection to a virtual device listed under its own name."""
    return [
        info
        for info in snapshot.device_infos
        if info.device_serial and not info.device_serial.startswith("127.0.0.1")
    ]


def listed_devices(snapshot: HostEvent) -> dict[str, DeviceInfo]:
    """By full serial."""
    listed = {}
    for info in real_devices(snapshot):
        serial = devices.full_serial(snapshot.hostname, info.device_serial)
        listed[serial] = structs.replace(info, device_serial=serial)
    return listed


def device_after(known: DeviceInfo | None, listed: DeviceInfo, host: Host) -> DeviceInfo:
    if listed.state != AVAILABLE:
        kept = {name: getattr(known, name) for name in _READ_WHILE_AVAILABLE} if known else {}
        return structs.replace(listed, **kept)
    in_bootloader = (
        host.test_harness == _TRADEFED_HARNESS
        and listed.product == devices.UNKNOWN
        and devices.device_type(listed.device_serial) is DeviceType.PHYSICAL
    )
    return structs.replace(listed, state="Fastboot") if in_bootloader else listed
