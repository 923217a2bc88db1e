"""Routes for reading the fleet."""

from handlers.auth import READERS
from handlers.routing import Call, route
from handlers.schemas.fleet import DeviceQuerySchema, DeviceSchema, HostPathSchema, HostSchema
from scheduler import inventory


@route("GET", "hosts/<hostname>", READERS, takes=HostPathSchema, gives=HostSchema)
def get_host(call: Call, hostname: str) -> inventory.HostView:
    """Read a host and its devices."""
    return inventory.host(call.service, hostname)


@route("GET", "devices/<device_serial>", READERS, takes=DeviceQuerySchema, gives=DeviceSchema)
def get_device(call: Call, device_serial: str, hostname: str | None = None) -> inventory.DeviceView:
    """Read a device, on the named host or else where it was seen last."""
    return inventory.device(call.service, device_serial, hostname)
