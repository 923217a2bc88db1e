"""Hosts and their devices."""

from collections.abc import Iterator

from scheduler.records.base import (
    Record,
    Timestamp,
    Value,
    descending,
    due,
    index,
    microseconds,
    part,
    position,
)
from scheduler.records.enums import HostState
from scheduler.records.submission import Pair

AVAILABLE = "Available"
ALLOCATED = "Allocated"
GONE = "Gone"


class DeviceInfo(Value, kw_only=True):
    """A device as its host describes it."""

    device_serial: str = ""
    run_target: str | None = None
    state: str | None = None
    group_name: str | None = None
    build_id: str | None = None
    product: str | None = None
    product_variant: str | None = None
    sdk_version: str | None = None
    battery_level: str | None = None
    mac_address: str | None = None
    sim_state: str | None = None
    sim_operator: str | None = None
    extra_info: list[Pair] = []


class Offer(Value, kw_only=True):
    """What a host says when it asks for work."""

    hostname: str
    cluster: str
    next_cluster_ids: list[str] = []
    device_infos: list[DeviceInfo] = []
    features: list[str] = []
    """Only a Shardyard worker names any."""
    num_tasks: int | None = None
    lease_id: str
    wait_seconds: float = 0
    token_id: str | None = None

    @property
    def clusters(self) -> list[str]:
        return list(dict.fromkeys([self.cluster, *self.next_cluster_ids]))

    @property
    def from_worker(self) -> bool:
        return bool(self.features)


class HostEvent(Value, kw_only=True):
    type: str = ""
    time: float
    hostname: str
    cluster: str | None = None
    next_cluster_ids: list[str] = []
    lab_name: str | None = None
    host_group: str | None = None
    pools: list[str] = []
    state: str | None = None
    test_harness: str | None = None
    test_harness_version: str | None = None
    device_infos: list[DeviceInfo] = []
    data: dict[str, str] = {}


def host_key(hostname: str) -> str:
    return part(hostname)


class Host(Record, kw_only=True):
    hostname: str
    state: HostState = HostState.UNKNOWN
    is_worker: bool = False
    cluster: str | None = None
    next_cluster_ids: list[str] = []
    lab_name: str | None = None
    host_group: str | None = None
    pools: list[str] = []
    test_harness: str | None = None
    test_harness_version: str | None = None
    extra_info: dict[str, str] = {}

    device_digests: dict[str, str] = {}
    """By serial, what it last said of each device that is not gone, to find what has changed."""
    recent_users: list[str] = []
    """Whose tasks it leased lately, the latest last."""
    last_event_time: float = 0
    seen_at: Timestamp
    expires_at: Timestamp | None = None
    """Set exactly while it is not gone."""

    @property
    def key(self) -> str:
        return host_key(self.hostname)


@index(Host)
def hosts_by_deadline(host: Host) -> list[str]:
    return due(host.expires_at)


def device_key(hostname: str, serial: str) -> str:
    return f"{part(hostname)}/{part(serial)}"


class Device(Record, kw_only=True):
    hostname: str
    info: DeviceInfo
    updated_at: Timestamp

    @property
    def key(self) -> str:
        return device_key(self.hostname, self.info.device_serial)


@index(Device)
def devices_by_host(device: Device) -> Iterator[str]:
    yield position(device.hostname)


@index(Device)
def devices_by_serial(device: Device) -> Iterator[str]:
    """The latest sighting first, and those where it is gone last."""
    gone = device.info.state == GONE
    yield position(device.info.device_serial, gone, descending(microseconds(device.updated_at)))
