"""The adapters that come with pump. They are registered in pyproject.toml, as another package's would be.

Each imports its library only when it is opened, since some take a good part of a second to load.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pump.config.brokers import BrokerSettings, Publish
from pump.config.endpoint import Endpoint
from pump.config.maps import CatalogueSettings
from pump.config.remote import Remote, S3Remote
from pump.config.schedule import ScheduleSettings
from pump.config.sources import PollSettings, WatchSettings
from pump.registry import BrokerType, DestinationType, SourceType, TransferType

if TYPE_CHECKING:
    from pump.brokers.base import Broker
    from pump.sources.base import Source, SourceContext
    from pump.transfer import Client, Clients


def _http(server: Endpoint, remote: Remote, clients: Clients) -> Client:
    from pump.transfer.http.client import HttpClient

    return HttpClient(server, remote, clients.remotes, clients.http_pools, clients.get)


def _sftp(server: Endpoint, remote: Remote, clients: Clients) -> Client:
    from pump.transfer.sftp import SftpClient

    return SftpClient(server, remote, declared=remote in clients.remotes.on_server(server))


def _ftp(server: Endpoint, remote: Remote, clients: Clients) -> Client:
    from pump.transfer.ftp.client import FtpClient

    return FtpClient(server, remote)


def _s3(server: Endpoint, remote: S3Remote, clients: Clients) -> Client:
    from pump.transfer.s3 import S3Client

    return S3Client(server, remote, clients.http_pools)


def _file(server: Endpoint, remote: Remote, clients: Clients) -> Client:
    from pump.transfer.local import LocalClient

    return LocalClient(remote)


HTTP = TransferType(open=_http)
SFTP = TransferType(open=_sftp)
FTP = TransferType(open=_ftp, modules=("aioftp",), extra="ftp")
S3 = TransferType(open=_s3, remote=S3Remote)
FILE = TransferType(open=_file)

FILE_SERVER = DestinationType()


def _amqp(settings: BrokerSettings | Publish, remote: Remote) -> Broker:
    from pump.brokers.amqp import AmqpBroker

    return AmqpBroker(settings.url, remote)


def _mqtt(settings: BrokerSettings | Publish, remote: Remote) -> Broker:
    from pump.brokers.mqtt import MqttBroker

    return MqttBroker(settings.url, remote, settings.mqtt_version)


def _memory(settings: BrokerSettings | Publish, remote: Remote) -> Broker:
    from pump.brokers.memory import MemoryBroker

    return MemoryBroker.named(settings.url.host)


def _sqs(settings: BrokerSettings | Publish, remote: S3Remote) -> Broker:
    from pump.brokers.sqs import SqsBroker

    return SqsBroker(settings.url, remote)


AMQP = BrokerType(open=_amqp)
MQTT = BrokerType(open=_mqtt, modules=("paho", "wsproto"), extra="mqtt")
SQS = BrokerType(open=_sqs, remote=S3Remote, modules=("aiobotocore",), extra="aws")
MEMORY = BrokerType(open=_memory)


def _subscription(settings: BrokerSettings, context: SourceContext) -> Source:
    from pump.sources.broker.source import BrokerSource

    return BrokerSource(settings, context)


def _watch(settings: WatchSettings, context: SourceContext) -> Source:
    from pump.sources.directory.watch import open_watch

    return open_watch(settings, context)


def _poll(settings: PollSettings, context: SourceContext) -> Source:
    from pump.sources.directory.poll import open_poll

    return open_poll(settings, context)


def _catalogue(settings: CatalogueSettings, context: SourceContext) -> Source:
    from pump.sources.catalogue import CatalogueFeed

    return CatalogueFeed(settings, context)


def _schedule(settings: ScheduleSettings, context: SourceContext) -> Source:
    from pump.sources.schedules import open_schedule

    return open_schedule(settings, context)


SUBSCRIPTION = SourceType(settings=BrokerSettings, open=_subscription)
WATCH = SourceType(settings=WatchSettings, open=_watch, modules=("watchfiles",), extra="watch")
POLL = SourceType(settings=PollSettings, open=_poll)
CATALOGUE = SourceType(settings=CatalogueSettings, open=_catalogue)
SCHEDULE = SourceType(settings=ScheduleSettings, open=_schedule)
