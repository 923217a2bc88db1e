"""Reads an autoscaler's TOML file. Every mistake that can be found before a boot is found here."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from shardyard.autoscaler.config import Bytes, Config, Ec2, Gce, Local, Seconds, Size, Startup
from shardyard.cli import options
from shardyard.client import SettingError

_MAX_BYTES = 256 * 1024
_YEAR_SECONDS = 365 * 24 * 3600
_MAX_SIZE_BYTES = 2**60
_POOL_NAME = re.compile(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?")
_SIZE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
# Never a bare name: whoever registered it in a package index would run code on every node.
_INSTALLABLE = re.compile(r"(https?|file|git\+https|git\+ssh)://\S+|/.+\.whl")
_TABLES = {"": Config, "sizes": Size, "local": Local, "gce": Gce, "ec2": Ec2, "startup": Startup}
_KINDS = {"str": "text in quotes", "int": "a whole number", "float": "a number"}
_KINDS |= {"bool": "true or false", "array": "a list", "object": "a table"}


def load(path: Path) -> Config:
    """Paths inside the file are taken from its own folder."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise SettingError(f"{path} is over {_MAX_BYTES // 1024} KiB, which is the most.")
        document = tomllib.loads(data.decode("utf-8-sig"))
        config = msgspec.convert(document, Config, dec_hook=_quantity)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8, as TOML must be. Save it as that.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}.") from None
    except ValueError as error:
        raise SettingError(f"{path}: {_reworded(str(error))}.") from None
    if problem := next(_problems(config), None):
        raise SettingError(f"{path}: {problem}.")
    return _anchored(config, path.absolute().parent)


def _quantity(kind: type, value: Any) -> Seconds | Bytes:
    if kind is Bytes:
        if not isinstance(value, str):  # Is 16 in bytes or in gigabytes?
            raise ValueError('give a size with its unit, in quotes, such as "16GiB"')
        if (count := options.size(value)) > _MAX_SIZE_BYTES:
            raise ValueError(f"{value!r} is more than any machine has")
        return Bytes(count)
    seconds = options.duration(value) if isinstance(value, str) else value
    if type(seconds) not in (int, float) or not 0 <= seconds <= _YEAR_SECONDS:
        raise ValueError('give seconds from 0 to a year, or a duration such as "5m"')
    return Seconds(seconds)


def _reworded(message: str) -> str:
    """msgspec's complaint, in the words of TOML."""
    complaint, _, place = message.rstrip("`").partition(" - at `")
    place = place.rpartition("$")[2].removeprefix(".")
    complaint = complaint.rstrip("`.")
    if field := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)", complaint):
        name = f"{place}.{field[2]}".removeprefix(".")
        if field[1] == "missing required":
            return f"{name} is missing"
        table = _TABLES[place.partition("[")[0]].__struct_fields__
        if place and field[2] in Config.__struct_fields__:
            return f"{name} is not a setting; move {field[2]} above the first table"
        guess = difflib.get_close_matches(field[2], table, 1)
        advice = f"the nearest is {guess[0]}" if guess else f"use one of {', '.join(table)}"
        return f"{name} is not a setting; {advice}"
    if place == "provider":
        return 'provider must be "local", "gce" or "ec2"'
    if kinds := re.match(r"Expected `([\w |]+)`, got", complaint):
        wanted = " or ".join(_KINDS[kind] for kind in kinds[1].split(" | ") if kind in _KINDS)
        return f"{place} must be {wanted}"
    return f"{place}: {complaint.replace('`', '')}"


def _problems(config: Config) -> Iterator[str]:
    if not _POOL_NAME.fullmatch(config.pool):
        yield (
            f"pool is {config.pool!r}; use 1 to 30 lower-case letters, digits and inner hyphens, "
            "with a letter first"
        )
    if not _is_word(config.cluster):
        yield "cluster must be printable, with no space at either end"
    if config.min_nodes > config.max_nodes:
        yield f"min_nodes is {config.min_nodes}, which is over max_nodes, {config.max_nodes}"
    least = config.min_nodes * config.cheapest.price
    if config.max_total_price and round(least - config.max_total_price, 6) > 0:
        yield f"min_nodes of the cheapest size cost {least:g}, which is over max_total_price"
    if not 0.05 <= config.poll_seconds <= 3600:
        yield "poll_seconds must be from 0.05 to 3600"
    for name in ("poll_stale_after", "boot_fail_after"):
        if getattr(config, name) < 2 * config.poll_seconds:
            yield f"{name} must be at least twice poll_seconds"
    if config.shutdown_windows and not any(config.shutdown_windows[1::2]):
        yield "shutdown_windows never opens; give closed and open minutes in turn, as [54, 5, 1]"
    for place, size in enumerate(config.sizes):
        yield from (f"sizes[{place}].{each}" for each in _size_problems(config, place, size))
    yield from _provider_problems(config)


def _is_word(text: str) -> bool:
    return text.isprintable() and text == text.strip()


def _size_problems(config: Config, place: int, size: Size) -> Iterator[str]:
    if not _SIZE_NAME.fullmatch(size.name):
        yield f"name is {size.name!r}; use 1 to 63 letters, digits, dots, hyphens and underscores"
    if size.name in [earlier.name for earlier in config.sizes[:place]]:
        yield f"name is {size.name!r}, as an earlier size's is"
    if config.max_total_price and size.price > config.max_total_price:
        yield f"price is {size.price:g}, which is over max_total_price, so it could never boot"
    if config.max_total_price and not size.price:
        yield "price is missing or 0, so max_total_price would not limit it"
    if not _is_word(size.run_target) or set(size.run_target) & set(",;"):
        yield "run_target must be one name, with no comma or semicolon"
    for key, value in size.dimension_texts.items():
        if "=" in key or not _is_word(key) or not value.isprintable() or len(value) > 255:
            yield f"dimensions has {key!r}; use short printable text, with no = in a name"
    if config.provider != "local":
        for name in ("machine_type", "image"):
            if getattr(size, name) is None:
                yield f"{name} is missing, which {config.provider} needs"
    if size.gpu_type and not (config.provider == "gce" and size.gpus):
        yield "gpu_type is for gce, and needs gpus"


def _provider_problems(config: Config) -> Iterator[str]:
    if config.provider == "local":
        return
    for table in (config.provider, "startup"):
        if getattr(config, table) is None:
            yield f"the table [{table}] is missing, which {config.provider} needs"
    if config.startup and not _INSTALLABLE.fullmatch(config.startup.install):
        yield (
            f"startup.install is {config.startup.install!r}; give the URL of a wheel, or its full "
            "path on the node's image. A bare package name is never installed"
        )
    if config.startup and not config.startup.folder.startswith("/"):
        yield "startup.folder must be a full path"
    if config.startup and not re.fullmatch(r"([a-z_][a-z0-9_-]{0,31})?", config.startup.task_user):
        yield 'startup.task_user must be a user name, or "" to run tasks as root'
    if config.provider == "gce" and (gce := config.gce):
        if bool(gce.key_file) == gce.use_instance_account:
            yield "give one of gce.key_file and gce.use_instance_account"
        if gce.endpoint and gce.use_instance_account:
            yield "gce.endpoint needs gce.key_file"
    if (ec2 := config.ec2) and ec2.security_groups and not ec2.subnet:
        yield "ec2.security_groups needs ec2.subnet"
    for name, cloud in ("gce", config.gce), ("ec2", config.ec2):
        if (
            cloud
            and cloud.endpoint
            and not re.fullmatch(r"https?://[\w.-]+(:\d+)?/?", cloud.endpoint)
        ):
            yield f"{name}.endpoint must be a scheme and a host, such as https://cloud.example:8443"


def _anchored(config: Config, folder: Path) -> Config:
    def whole(path: str) -> str:
        return str(folder / Path(path).expanduser())

    local, gce, startup = config.local, config.gce, config.startup
    if local and local.work_dir:
        local = structs.replace(local, work_dir=whole(local.work_dir))
    if gce and gce.key_file:
        gce = structs.replace(gce, key_file=whole(gce.key_file))
    if startup and startup.ca and not startup.ca.startswith("sha256:"):
        startup = structs.replace(startup, ca=whole(startup.ca))
    return structs.replace(config, local=local, gce=gce, startup=startup)
