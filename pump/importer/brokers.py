"""Subscriptions and outputs, with the exchanges, topics and queues that sr3 would use."""

import glob
import re

import msgspec

from pump import registry
from pump.errors import SettingsError
from pump.importer.lines import ConfigLine
from pump.importer.logins import Logins, Url, url_of
from pump.importer.reader import Options, Sr3Config, from_environment
from pump.importer.writer import Table

_QUEUE = "q_${BROKER_USER}.${COMPONENT}.${CONFIG}.${QUEUESHARE}"
_V2_QUEUE = "q_${BROKER_USER}.${PROGRAM}.${CONFIG}"
_SHARE = "${USER}_${HOSTNAME}_${RAND8}"
_FORMATS = {"v02": "v02", "v03": "v03", "wis": "wnm"}


class _SavedQueue(msgspec.Struct):
    """A queue in sr3's state file."""

    name: str
    template: str | None = None


class _Saved(msgspec.Struct):
    """One subscription in sr3's state file."""

    broker: str
    queue: _SavedQueue


def subscriptions(config: Sr3Config, logins: Logins) -> list[Table]:
    """One source for each broker, queue and exchange."""
    if not (config.bindings or "broker" in config.options):
        lack = f"there is no broker line, here or in {config.home / 'default.conf'}"
        if not (config.masks or "directory" in config.options):
            raise SettingsError(f"{config.file}: {lack}")
        config.note(f"{lack}, so nothing will arrive until you add a [[flow.source]]")
        return []
    everything = ConfigLine(str(config.file), "subtopic", ["#"]), config.options
    sources: dict[str, Table] = {}
    for line, options in config.bindings or [everything]:
        if "broker" not in options:
            raise line.error("no broker is named above this line")
        url = logins.login(options["broker"])
        prefix = "" if line.option == "topic" else options.text("topicPrefix", "v03")
        separator = "." if url.scheme.startswith("amqp") else "/"
        topic = separator.join(filter(None, [*prefix.split("/" if "/" in prefix else "."), line.word()]))
        for source in _queues(config, options, url, shared=line.option == "subtopic"):
            source = {"url": logins.broker(options["broker"]), **source}
            source = sources.setdefault(repr(source), source | {"topics": ()})
            source["topics"] = tuple(dict.fromkeys((*source["topics"], topic)))
    return list(sources.values())


def _queues(config: Sr3Config, options: Options, url: Url, *, shared: bool) -> list[Table]:
    exchange = _exchange(config, options, "", url)
    split = _split(config, options)
    exchanges: list[str | None] = [f"{exchange}{number:02}" for number in range(min(split, 100))]
    name = _queue_name(config, options, url)
    if url.scheme.startswith("amqp"):
        queues = [{"queue": name, "queue_type": options.text("queueType") or None}]
    elif name:  # each instance has a session, and one that is left behind would keep its share of the feed
        numbers = range(1, min(max(config.options.count("instances"), 1), 99) + 1)
        queues = [{"queue": f"{name}_i{number:02}", "share": name if shared else None} for number in numbers]
    else:
        queues = [{}]
    expire = options.duration("expire")
    return [
        {"exchange": each, **queue, "expire": expire} for each in exchanges or [exchange] for queue in queues
    ]


def _split(config: Sr3Config, options: Options) -> int:
    """Count the exchanges that the instances divide between them."""
    line = options.get("exchangeSplit")
    if not line or (config.version == 3 and "exchange" in options):
        return 0
    if line.value.isdecimal():
        return line.count()
    if config.version == 2 and line.flag():
        line.note("each instance had a queue of its own, and pump makes a new one: let those empty first")
    return max(config.options.count("instances"), 1) if line.flag() else 0


def _v2_exchange(config: Sr3Config, options: Options, side: str, url: Url) -> str | None:
    """A subscriber's suffix replaces its exchange. A publisher's counts only if it names no exchange."""
    named, suffix = options.text(f"{side}exchange"), options.text(f"{side}exchangeSuffix")
    if suffix and not (side and named):
        joint = "" if side and config.component in ("shovel", "winnow") else "_"
        return f"xs_{url.user}{joint}{suffix}"
    if side and not named:
        return _v2_exchange(config, options, "", url) or f"xs_{url.user}"
    return named or None


def _exchange(config: Sr3Config, options: Options, side: str, url: Url) -> str | None:
    """A subscriber's suffix goes only on the default exchange, and a publisher's on any."""
    if config.version == 2:
        return _v2_exchange(config, options, side, url)
    named = options.text(f"{side}exchange", "default")
    exchange = "xpublic" if url.user in ("anonymous", "") else f"xs_{url.user}"
    if named != "default":
        exchange = named
        if not (side and named):
            return named or None
    suffix = options.text(f"{side}exchangeSuffix")
    return f"{exchange}_{suffix}" if suffix else exchange


def _queue_name(config: Sr3Config, options: Options, url: Url) -> str | None:
    """sr3 keeps the name that it first worked out, which is all there is to go by if part of it is random."""
    template = options.text("queueName") or _default_queue(config)
    name = config.expand(template.replace("${QUEUESHARE}", options.text("queueShare") or _SHARE), options)
    if saved := _saved_queue(config, url, template):
        return saved
    if "${RAND" not in name:
        return name
    options["broker"].note(
        "the queue's name is partly random, and is not in the cache here, so pump makes a new queue. "
        "To take over the backlog, set `queue` to the name in Sarracenia's log"
    )
    return None


def _default_queue(config: Sr3Config) -> str:
    if config.version == 3:
        return _QUEUE
    return f"{_V2_QUEUE}.${{RAND8}}" if config.component == "subscribe" else _V2_QUEUE


def _saved_queue(config: Sr3Config, url: Url, template: str) -> str | None:
    for folder in config.state_folders:
        try:
            saved = msgspec.json.decode((folder / "subscriptions.json").read_bytes(), type=list[_Saved])
        except (OSError, msgspec.DecodeError):  # older releases kept only the name
            names = folder.glob(f"*.{glob.escape(from_environment(url.user))}.qname")
            saved = [_Saved("", _SavedQueue(file.read_text(errors="replace").strip())) for file in names]
        for each in saved:
            same = (Url.parse(each.broker) or url).server == from_environment(url.server)
            if each.queue.template is None or (same and each.queue.template == template):
                return each.queue.name
    return None


def output(config: Sr3Config, options: Options, logins: Logins) -> Table:
    exchange = _exchange(config, options, "post_", logins.login(options["post_broker"]))
    if options.count("post_exchangeSplit") > 1:
        exchange = f"{exchange}00"
        options["post_exchangeSplit"].note(f"pump does not split a feed: all of it goes to {exchange}")
    usual = "v03" if config.version == 3 or "v03." in options.text("post_topicPrefix") else "v02"
    format = _FORMATS.get(options.text("post_format", usual).lower())
    if not format:
        raise options["post_format"].error(f"pump writes only {', '.join(_FORMATS)}")
    base_url = _base_url(options)
    inherited = "post_topicPrefix" not in options
    return {
        "url": logins.broker(options["post_broker"]),
        "exchange": exchange,
        "base_url": base_url,
        "base_dir": base_url and _base_dir(options, base_url),
        "format": format,
        "topic_prefix": options.text("topicPrefix" if inherited else "post_topicPrefix", "v03"),
        "topic": options.text("post_topic") or None,
        "inline": (options.count("inlineByteMax") or 4096) - 1 if options.flag("inline") else None,
    }


def _base_url(options: Options) -> str | None:
    if not options.text("post_baseUrl"):
        return None
    line = options["post_baseUrl"]
    url = url_of(line, registry.TRANSFERS.built_in)
    if url.password:
        line.note("the password is left out, so subscribers need their own")
    address, query, _ = str(url).partition("?")
    if query:
        line.note("the query is left out, since every subscriber would see it")
    base_url, *varying = re.split(r"\$\{(?:BUPL?|SOURCE|YYYY\w*|%)", address, maxsplit=1)
    if varying:
        line.note("base_url is the same for every file: check that it serves base_dir")
    return base_url


def _base_dir(options: Options, base_url: str) -> str:
    """With none, sr3 announces each file's whole path."""
    url = Url.parse(base_url)
    served = url.path if url and url.scheme in ("file", "sftp") else ""
    named = options.text("post_baseDir") or options.text("documentRoot")
    return named or served or options.text("baseDir") or "/"
