"""Both kinds of broker as a rig needs them: announce on `xpublic`, and collect from `xs_pump`."""

import threading

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.servers.base import HOST
from tests.support.feed import Collector, Message, publish


class Amqp:
    def __init__(self, vhost):
        self.server = vhost.server
        self.url = vhost.url
        self.republished = Collector(vhost).messages
        self._vhost = vhost

    def publish(self, messages):
        publish(self._vhost, messages)


class Mqtt:
    """It collects in a lasting session, so a restart of the broker loses nothing."""

    def __init__(self, mosquitto):
        self.server = mosquitto
        self.url = mosquitto.url
        self._messages = []
        self._client = Client(CallbackAPIVersion.VERSION2, "collector", clean_session=False)

    def publish(self, messages):
        self.server.publish([(f"xpublic/{m.topic.replace('.', '/')}", m.body) for m in messages])

    def republished(self):
        return list(self._messages)

    def __enter__(self):
        client, subscribed, messages = self._client, threading.Event(), self._messages
        client.username_pw_set(self.server.user, self.server.password)
        client.reconnect_delay_set(0.1, 0.5)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, got: messages.append(Message(got.topic, got.payload, {}, None))
        client.connect(HOST, self.server.port)
        client.subscribe("xs_pump/#", qos=1)
        client.loop_start()
        assert subscribed.wait(60)
        return self

    def __exit__(self, *exception):
        self._client.disconnect()
        self._client.loop_stop()
        del self._client  # paho closes its sockets only when the client is freed
