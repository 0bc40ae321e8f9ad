"""Broker settings that could never work are refused when they load."""

import pytest
from pydantic import ValidationError

from pump.brokers import split_topic
from pump.config.brokers import BrokerSettings, Publish
from pump.config.endpoint import Endpoint


@pytest.mark.parametrize(
    ("model", "scheme", "values", "cause"),
    [
        (BrokerSettings, "mqtt", {"topics": "v03.obs.#"}, "not an MQTT topic"),
        (BrokerSettings, "wss", {"topics": "cache/#/data"}, "not an MQTT topic"),
        (BrokerSettings, "mqtt", {"topics": "cache/*/data"}, "not an MQTT topic"),
        (BrokerSettings, "amqp", {"topics": "v03/obs/#"}, "would match nothing"),
        (BrokerSettings, "amqp", {"topics": "é" * 128}, "longer than AMQP's 255 bytes"),
        (BrokerSettings, "amqp", {"queue": "météo"}, "a queue's name is"),
        (BrokerSettings, "amqp", {"share": "group"}, "share is for MQTT"),
        (BrokerSettings, "mqtt", {"share": "a/b"}, "share must be a name"),
        (Publish, "amqp", {"exchange": "a=b"}, "an exchange's name is"),
        (Publish, "mqtt", {"exchange": "#"}, "cannot hold"),
        (Publish, "mqtt", {"format": "v02", "mqtt_version": "3.1.1"}, "use v03 or MQTT 5"),
    ],
)
def test_a_setting_that_does_not_suit_the_protocol_is_refused(model, scheme, values, cause):
    with pytest.raises(ValidationError, match=cause):
        model(url=f"{scheme}://broker.invalid", **values)


def test_the_mqtt_version_may_be_a_number():
    assert BrokerSettings(url="mqtt://broker.invalid", mqtt_version=5).mqtt_version == "5"


@pytest.mark.parametrize(
    ("scheme", "text", "levels"),
    [
        ("amqp", "v02.post", ("v02", "post")),
        ("mqtt", "v02.post", ("v02", "post")),
        ("mqtt", "v03/2.5km/", ("v03", "2.5km")),
        ("memory", "", ()),
    ],
)
def test_a_topic_is_split_as_its_broker_spells_it(scheme, text, levels):
    assert split_topic(Endpoint(scheme, "broker.invalid"), text) == levels
