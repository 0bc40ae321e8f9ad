"""The options object that an sr3 callback is made with."""

import logging
import re
import socket
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from pump.config.brokers import BrokerSettings
from pump.config.endpoint import Endpoint
from pump.config.flow import Flow
from pump.config.settings import Settings
from pump.errors import PermanentError
from pump.hooks.item import copied

_DAY = 86_400
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "M": 30.7 * _DAY, "y": 365.25 * _DAY}
_PERIOD = re.compile(r"(\d*\.?\d+)\s*([smhdwMy]?)")
_AMOUNT = re.compile(r"([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*([kmgtp]?)(i?b?)", re.IGNORECASE)

# What a subscriber has in sr3 when its configuration does not say.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("baseDir", "documentRoot", "filename", "identity_arbitrary_value", "inflight")),
    **dict.fromkeys(("pollUrl", "post_documentRoot", "rename", "sendTo", "source", "pstrip")),
    **dict.fromkeys(("acceptSizeWrong", "baseUrl_relPath", "debug", "delete", "dry_run", "inline"), False),
    **dict.fromkeys(("logReject", "logStdout", "messageDebugDump", "report", "statehost"), False),
    **dict.fromkeys(("logDuplicates", "realpathPost", "sourceFromExchange", "sourceFromMessage"), False),
    **dict.fromkeys(("byteRateMax", "currentDir", "expire", "retry_ttl")),
    **dict.fromkeys(("overwrite", "permCopy", "recursive", "timeCopy"), True),
    "action": "start",
    "attempts": 3,
    "bufSize": 1024 * 1024,
    "component": "subscribe",
    "fileEvents": {"create", "delete", "link", "mkdir", "modify", "rmdir"},
    "fileSizeMax": 0,
    "fixed_headers": {},
    "identity_method": "sha512",
    "inlineByteMax": 4096,
    "logEvents": {"after_accept", "after_post", "after_work", "on_housekeeping"},
    "logFormat": "%(asctime)s [%(levelname)s] %(name)s %(funcName)s %(message)s",
    "nodupe_ttl": 0,
    "permDefault": 0,
    "permDirDefault": 0o775,
    "sleep": 0.1,
    "timeout": 300.0,
    "timezone": "UTC",
    "vip": [],
}


class Sr3Broker:
    """A broker as sr3's options have it, but without its password."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.url = urlparse(str(endpoint))

    def __str__(self) -> str:
        return self.url.geturl()


def flow_options(flow: Flow) -> dict[str, Any]:
    """Return the sr3 options that have a counterpart in a flow's settings."""
    source = next((each for each in flow.source if isinstance(each, BrokerSettings)), None)
    publish = flow.publish[0] if flow.publish else None
    base_dir = flow.base_dir(publish) if publish and publish.base_url else None
    mask = next((mask for mask in reversed(flow.masks) if mask.accept), flow)  # sr3 keeps the last values
    return {
        "config": flow.name,
        "broker": source and source.url,
        "exchange": source and source.exchange,
        "queueName": source and source.queue,
        "directory": mask.root,
        "mirror": mask.mirror,
        "strip": mask.strip if isinstance(mask.strip, int) else 0,
        "flatten": "/" if mask.flatten is None else mask.flatten,
        "acceptUnmatched": flow.masks[-1].accept is not None,
        "download": flow.download,
        "discard": flow.discard,
        "batch": flow.batch,
        "prefetch": flow.batch,
        "messageAgeMax": flow.max_age or 0,
        "fileAgeMax": flow.max_file_age or 0,
        "fileAgeMin": flow.min_file_age or 0,
        "messageCountMax": flow.max_messages,
        "post_broker": publish and publish.url,
        "post_exchange": [publish.exchange] if publish and publish.exchange else None,
        "post_baseUrl": publish and publish.base_url,
        "post_baseDir": base_dir and str(base_dir),
        "post_format": publish.format if publish else "v03",
    }


def run_directory(flow: Flow, settings: Settings) -> Path:
    """Return the directory in which a flow's callbacks may keep files of their own."""
    return settings.state / "sr3" / flow.name


def usual_options(flow: Flow, settings: Settings, instance: int) -> dict[str, Any]:
    """Return the options that a callback has without being given any."""
    own = {
        name: Sr3Broker(value) if isinstance(value, Endpoint) else value
        for name, value in flow_options(flow).items()
    }
    directory, number = run_directory(flow, settings), instance or 1
    return (
        _DEFAULTS
        | own
        | {
            "cfg_run_dir": str(directory),
            "pid_filename": str(directory / f"subscribe_{flow.name}_{number:02d}.pid"),
            "hostname": socket.gethostname(),
            "housekeeping": settings.housekeeping,
            "instances": settings.instances,
            "no": number,
            "logLevel": logging.getLevelName(logging.root.level or logging.DEBUG).lower(),
        }
    )


class Sr3Options:
    """Stands for sr3's `Config`: each option is an attribute, and `add_option` gives one its type."""

    def __init__(self, usual: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        vars(self).update(copied(dict(usual)))
        for name, value in given.items():
            setattr(self, name, copied(value))
            if isinstance(default := usual.get(name), bool | int | float | set):
                self.add_option(name, _KIND_OF_USUAL.get(name) or _KIND_OF_TYPE[type(default)], default)

    def add_option(
        self,
        option: str,
        kind: str | type = "list",
        default_value: Any = None,
        all_values: Collection[str] | None = None,
    ) -> None:
        """Declare an option: give it its default if it has no value, and convert it to its kind."""
        kind = _KIND_OF_TYPE.get(kind, "") if isinstance(kind, type) else kind
        if kind not in _CONVERTERS:
            raise PermanentError(f'the option "{option}" has a kind that is none of {", ".join(_CONVERTERS)}')
        value = getattr(self, option, default_value)
        if isinstance(value, list) and value and kind not in ("list", "set"):
            value = value[-1]  # of a line that was repeated
        try:
            setattr(self, option, _CONVERTERS[kind](value, default_value))
        except (TypeError, ValueError, OverflowError):  # their text would show the value, perhaps a secret
            raise PermanentError(f'the option "{option}" is not a valid {kind}') from None

    def dictify(self) -> dict[str, Any]:
        return dict(vars(self))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f'pump does not fill in the sr3 option "{name}": give it in the hook\'s options')


def _amount(value: Any) -> float:
    """Read a number, in which `k` is 1,000 and `kb` or `ki` 1,024."""
    if not (found := _AMOUNT.fullmatch(str(value).strip() or "0")):
        raise ValueError
    number, prefix, binary = found.groups()
    power = " kmgtp".index(prefix.lower() or " ")
    return float(float(number) * (1024 if binary else 1000) ** power)


def _count(value: Any, _: Any) -> int | None:
    return value if value is None or isinstance(value, int) else int(_amount(value))


def _float(value: Any, _: Any) -> float | None:
    return None if value is None else _amount(value)


def _duration(value: Any, default: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = str(value).strip()
    if text.lower() in ("none", "off", "false"):
        return 0
    if text.lower() in ("on", "true") and default:
        return _duration(default, None)
    if _PERIOD.sub("", text.removeprefix("-")).strip():
        raise ValueError
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PERIOD.findall(text))
    return -seconds if text.startswith("-") else seconds


def _flag(value: Any, _: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def _list(value: Any, _: Any) -> list[Any] | None:
    return None if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _octal(value: Any, _: Any) -> int | None:
    return value if value is None or isinstance(value, int) else int(value, 8)


def _set(value: Any, default: Any) -> set[Any]:
    """Read `a,b`, or `+a` and `-a`, which change the default."""
    if value is None or value == "None":
        return set()
    if not isinstance(value, str):
        return set(value)
    members = set(re.split(r"[,|]", value.lstrip("+-")))
    if not value.startswith(("+", "-")):
        return members
    before = set() if default is value else _set(default, None)
    return before | members if value.startswith("+") else before - members


def _text(value: Any, _: Any) -> str | None:
    return None if value is None else str(value)


_CONVERTERS: dict[str, Callable[[Any, Any], object]] = {
    "count": _count,
    "duration": _duration,
    "flag": _flag,
    "float": _float,
    "list": _list,
    "octal": _octal,
    "set": _set,
    "size": _count,
    "str": _text,
}
_KIND_OF_TYPE: dict[type, str] = {
    bool: "flag",
    float: "float",
    int: "size",
    list: "list",
    set: "set",
    str: "str",
}
_KIND_OF_USUAL = dict.fromkeys(("permDefault", "permDirDefault"), "octal") | dict.fromkeys(
    ("fileAgeMax", "fileAgeMin", "housekeeping", "messageAgeMax", "nodupe_ttl", "sleep", "timeout"),
    "duration",
)
