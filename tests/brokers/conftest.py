import asyncio

import pytest

from pump.brokers import open_broker
from pump.config.brokers import BrokerSettings
from pump.config.endpoint import Endpoint
from pump.config.remote import Remote, Remotes


def broker_at(url, version="5", **remote):
    settings = BrokerSettings.model_construct(url=Endpoint.parse(url), mqtt_version=version)
    return open_broker(settings, Remotes([Remote(url=url, **remote)]))


@pytest.fixture(autouse=True)
async def no_task_is_left_behind():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
