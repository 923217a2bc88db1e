"""Hosts and devices: as they report themselves, and as clients read them."""

from typing import Any

from marshmallow import post_load
from msgspec.structs import asdict

from handlers.schemas.base import Schema
from handlers.schemas.fields import Choice, List, Name, Nested, Remark, Remarks, Seconds, Text, Time
from handlers.schemas.submissions import PairSchema
from scheduler.inventory import DeviceView, HostView
from scheduler.records.enums import DeviceType, HostState
from scheduler.records.fleet import GONE
from scheduler.rules.devices import device_type

MAX_DEVICES = 1000
MAX_CLUSTERS = 100


class DimensionSchema(Schema):
    key = Remark(required=True)
    value = Remark(1024)


class DeviceInfoSchema(Schema):
    device_serial = Name()
    run_target = Remark()
    state = Remark()
    state_reason = Remark(1024)
    group_name = Remark()
    build_id = Remark()
    product = Remark()
    product_variant = Remark()
    sdk_version = Remark()
    battery_level = Remark()
    mac_address = Remark()
    sim_state = Remark()
    sim_operator = Remark()
    extra_info = List(DimensionSchema, 100)


class HostEventSchema(Schema):
    hostname = Name(required=True)
    time = Seconds(required=True)
    type = Remark()
    event_type = Remark()
    state = Remark()
    host_state = Remark()
    cluster = Name()
    next_cluster_ids = List(Name(), MAX_CLUSTERS)
    lab_name = Remark()
    host_group = Remark()
    pools = List(Name(), MAX_CLUSTERS)
    test_harness = Remark()
    tf_version = Remark()
    test_harness_version = Remark()
    device_infos = List(DeviceInfoSchema, MAX_DEVICES, skip_bad=True)
    data = Remarks()

    @post_load
    def _merge_synonyms(self, event: dict[str, Any], **_: Any) -> dict[str, Any]:
        return event | {
            "type": event.get("event_type") or event.get("type", ""),
            "state": event.get("host_state") or event.get("state"),
            "test_harness_version": event.get("test_harness_version") or event.get("tf_version"),
        }


class HostEventsSchema(Schema):
    host_events = List(HostEventSchema, 1000, skip_bad=True, not_empty=True, required=True)


class HostPathSchema(Schema):
    hostname = Name(required=True)


class DeviceQuerySchema(Schema):
    device_serial = Text(2 * 255 + 1, required=True)
    hostname = Name()


class _PlaceSchema(Schema):
    hostname = Text(required=True)
    lab_name = Text()
    cluster = Text()
    host_group = Text()
    pools = List(Text())
    test_harness = Text()
    timestamp = Time()


class DrainSchema(Schema):
    user = Text()
    note = Text()
    start_time = Time(attribute="since")


class ReservationSchema(DrainSchema):
    end_time = Time(attribute="until")


class QuarantineSchema(Schema):
    reason = Text(required=True)
    user = Text()
    start_time = Time(attribute="since")
    trial_time = Time(attribute="trial_at")


class HoldSchema(Schema):
    task_id = Text(attribute="task_key", required=True)
    device_serials = List(Text(), attribute="serials")


class DeviceSchema(DeviceInfoSchema, _PlaceSchema):
    device_type = Choice(DeviceType)
    affinity_tag = Text(attribute="tag")
    quarantine = Nested(QuarantineSchema)
    reservation = Nested(ReservationSchema)

    def flatten(self, view: DeviceView) -> dict[str, Any]:
        device, host, control, _ = view
        # An unchanged device is not written again; its host's snapshot vouches for it.
        seen_at = device.updated_at if device.info.state == GONE else host.last_event_time
        derived = {"device_type": device_type(device.info.device_serial), "timestamp": seen_at}
        return asdict(host) | asdict(control) | asdict(device.info) | derived


class HostSchema(_PlaceSchema):
    host_state = Choice(HostState, attribute="state", required=True)
    next_cluster_ids = List(Text())
    test_harness_version = Text()
    extra_info = List(PairSchema)
    device_infos = List(DeviceSchema)
    drain = Nested(DrainSchema)
    hold = Nested(HoldSchema)

    def flatten(self, view: HostView) -> dict[str, Any]:
        host = view.host
        return asdict(host) | {
            "extra_info": [{"key": key, "value": text} for key, text in host.extra_info.items()],
            "timestamp": host.seen_at,
            "device_infos": view.devices,
        }
