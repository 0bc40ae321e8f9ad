"""Settings that are valid, but are unlikely to do what was meant."""

from collections.abc import Iterator

from pump.config.brokers import BrokerSettings, is_mqtt
from pump.config.settings import Settings

_PREFIXES = ("v02.post", "v02.report", "v03", "wnm", "origin", "cache")


def warnings_of(settings: Settings) -> Iterator[str]:
    """A publisher may choose any prefix, so a topic without a usual one cannot be refused."""
    own = [each.topic or each.topic_prefix for flow in settings.flow for each in flow.publish]
    prefixes = [_levels(prefix) for prefix in (*_PREFIXES, *own) if prefix]
    for flow in settings.flow:
        for number, source in enumerate(flow.source, start=1):
            if not isinstance(source, BrokerSettings) or not _follows_sr3(source):
                continue
            slash = "/" if is_mqtt(source.url) else "."
            for topic in source.topics:
                if not any(_begins_with(_levels(topic), prefix) for prefix in prefixes):
                    rest = topic.removeprefix(f"v02{slash}")
                    yield settings.with_file(
                        f'flow "{flow.name}", source {number}: the topic "{topic}" has no prefix, and may '
                        f"match nothing: unlike sr3's subtopic it needs one, as in "
                        f'"v02{slash}post{slash}{rest}" or "v03{slash}{rest}"'
                    )


def _follows_sr3(source: BrokerSettings) -> bool:
    by_exchange = source.url.scheme in ("amqp", "amqps") or (is_mqtt(source.url) and source.exchange)
    return bool(by_exchange) and not source.map


def _levels(topic: str) -> list[str]:
    return topic.replace("/", ".").split(".")


def _begins_with(topic: list[str], prefix: list[str]) -> bool:
    """A wildcard in first place is more often the day of sr3's subtopic than a choice of any format."""
    if topic[0] in ("*", "+"):
        return set(topic) <= {"*", "+", "#"} or topic[1] == "post"
    for level, wanted in zip(topic, prefix, strict=False):
        if level == "#":
            return True
        if level not in (wanted, "*", "+"):
            return False
    return len(topic) >= len(prefix)
