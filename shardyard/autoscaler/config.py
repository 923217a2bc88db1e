"""An autoscaler's settings, as its TOML file spells them. `config_file` reads and checks it."""

import hashlib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from shardyard.client.job import DEFAULT_CLUSTER, DEFAULT_RUN_TARGET

Name = Annotated[str, Meta(min_length=1, max_length=255)]
Price = Annotated[float, Meta(ge=0, le=1e9)]
NodeCount = Annotated[int, Meta(ge=0, le=100_000)]


class Seconds(float):
    """A number, or a duration such as "5m"."""


class Bytes(int):
    """A size such as "16GiB"."""


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Size(_Table, frozen=True, kw_only=True):
    name: str
    price: Price = 0
    """For an hour."""
    run_target: Name = DEFAULT_RUN_TARGET
    slots: Annotated[int, Meta(ge=1, le=1000)] = 1
    cpus: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    gpus: Annotated[int, Meta(ge=0, le=1000)] = 0
    memory: Bytes | None = None
    disk: Bytes | None = None
    containers: bool = False
    dimensions: Annotated[dict[Name, str | bool | int], Meta(max_length=32)] = {}

    machine_type: Name | None = None
    image: Name | None = None
    boot_disk: Bytes | None = None
    gpu_type: Name | None = None
    spot: bool = False

    @property
    def cpu_count(self) -> int:
        return self.cpus or self.slots

    @property
    def dimension_texts(self) -> dict[str, str]:
        return {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in sorted(self.dimensions.items())
        }


class Local(_Table, frozen=True, kw_only=True):
    work_dir: str | None = None


class Startup(_Table, frozen=True, kw_only=True):
    """What a cloud node does when it boots."""

    install: str
    server: Name | None = None
    ca: str | None = None
    setup: Annotated[str, Meta(max_length=8000)] = ""
    python: Name = "python3"
    folder: Name = "/opt/shardyard"
    task_user: str = "shardyard-task"


class Gce(_Table, frozen=True, kw_only=True):
    project: Annotated[str, Meta(pattern=r"^[a-z0-9][-a-z0-9.:]*$")]
    zone: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]*-[a-z0-9]+-[a-z0-9]+$")]
    key_file: str | None = None
    use_instance_account: bool = False
    network: Name = "default"
    subnetwork: Name | None = None
    network_tags: list[Name] = []
    public_ip: bool = True
    service_account: Name | None = None
    endpoint: Name | None = None


class Ec2(_Table, frozen=True, kw_only=True):
    region: Name
    subnet: Name | None = None
    security_groups: list[Name] = []
    public_ip: bool = False
    key_name: Name | None = None
    instance_profile: Name | None = None
    root_device: Name = "/dev/xvda"
    endpoint: Name | None = None


class Config(_Table, frozen=True, kw_only=True):
    provider: Literal["local", "gce", "ec2"]
    pool: str = "default"
    cluster: Name = DEFAULT_CLUSTER
    sizes: Annotated[list[Size], Meta(min_length=1, max_length=32)]

    min_nodes: NodeCount = 0
    max_nodes: NodeCount
    max_total_price: Price = 0
    idle_seconds: Seconds = Seconds(45)
    shutdown_windows: list[Annotated[float, Meta(ge=0, le=1e6)]] = []
    poll_seconds: Seconds = Seconds(10)
    poll_stale_after: Seconds = Seconds(600)
    boot_fail_after: Seconds = Seconds(1800)
    node_stale_after: Seconds = Seconds(7200)
    settle_after: Seconds | None = None

    local: Local | None = None
    gce: Gce | None = None
    ec2: Ec2 | None = None
    startup: Startup | None = None

    @property
    def cheapest(self) -> Size:
        return min(self.sizes, key=lambda size: size.price)

    @property
    def settle_seconds(self) -> float:
        """How long the provider's list may take to show what a call did."""
        if self.settle_after is not None:
            return self.settle_after
        return 3 if self.provider == "local" else 300

    @property
    def hold_seconds(self) -> float:
        """How long the pool stays with an autoscaler that has gone silent."""
        return max(3 * self.poll_seconds, 3)

    @property
    def place(self) -> tuple[object, ...]:
        """Where its nodes are. Changing that under running nodes would lose sight of them."""
        gce, ec2 = self.gce, self.ec2
        return (
            self.pool,
            self.provider,
            self.local and self.local.work_dir,
            gce and (gce.project, gce.zone, gce.endpoint),
            ec2 and (ec2.region, ec2.endpoint),
        )

    def shape(self, size: Size) -> str:
        """Changes when a size's running nodes would no longer fit the tasks that wish for it."""
        amounts = size.slots, size.cpu_count, size.gpus, int(size.memory or 0), int(size.disk or 0)
        offer = self.cluster, size.run_target, amounts, size.containers, size.dimension_texts
        return hashlib.sha256(msgspec.json.encode(offer)).hexdigest()[:12]

    def worker_arguments(self, size: Size, hostname: str) -> list[str]:
        """Those that make a worker offer what its size promises."""
        options = {
            "name": hostname,
            "cluster": self.cluster,
            "run-target": size.run_target,
            "slots": size.slots,
            "cpus": size.cpu_count,
            "gpus": size.gpus,
            "memory": size.memory,
            "disk": size.disk,
        }
        return [f"--{name}={value}" for name, value in options.items() if value is not None] + [
            f"--dimension={key}={value}" for key, value in size.dimension_texts.items()
        ]
