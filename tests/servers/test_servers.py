"""The servers do what the other tests rely on, as seen by clients that share no code with pump."""

import ftplib
import http.client
import io
from contextlib import closing

import pytest
from paho.mqtt import publish, subscribe

from tests.servers.base import HOST
from tests.support.feed import Collector, Feed, missing
from tests.support.sr3 import Sr3


@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_mosquitto_keeps_a_message_through_a_restart(mosquitto, transport):
    login = {"username": mosquitto.user, "password": mosquitto.password}
    publish.single("a/b", b"hello", 1, True, HOST, mosquitto.port, auth=login)
    mosquitto.restart()
    port = mosquitto.tls_port if transport == "tcp" else mosquitto.secure_websocket_port
    tls = {"ca_certs": str(mosquitto.tls.ca)}
    message = subscribe.simple("a/#", hostname=HOST, port=port, auth=login, tls=tls, transport=transport)
    assert message.payload == b"hello"


def test_postgresql_keeps_a_commit_through_a_crash(postgresql, database):
    database.query("create table kept as select 1")
    postgresql.kill()
    postgresql.start()
    assert database.query("select * from kept") == [(1,)]


def test_s3_buckets_are_separate(s3, bucket):
    bucket.store.put("a.txt", b"hello")
    assert bucket.store.get("a.txt").bytes() == b"hello"
    assert s3.bucket().store.list().collect() == []


def test_vsftpd_checks_the_password_and_takes_an_upload(vsftpd):
    with ftplib.FTP_TLS(context=vsftpd.tls.client_context()) as ftp:
        ftp.connect(HOST, vsftpd.port)
        with pytest.raises(ftplib.error_perm):
            ftp.login(vsftpd.user, "wrong")
        ftp.login(vsftpd.user, vsftpd.password)
        ftp.storbinary("STOR a.txt", io.BytesIO(b"hello"))
    assert (vsftpd.directory / "a.txt").read_bytes() == b"hello"


def test_tinyproxy_lists_what_it_forwards(tinyproxy, nginx):
    (nginx.directory / "a.txt").write_text("hello")
    with closing(http.client.HTTPConnection(HOST, tinyproxy.port)) as connection:
        connection.request("GET", f"{nginx.url}a.txt")
        assert connection.getresponse().read() == b"hello"
    assert tinyproxy.requests() == [f"GET {nginx.url}a.txt"]


@pytest.mark.parametrize("format", ["v02", "v03"])
def test_the_feed_is_one_that_sr3_understands(vhost, nginx, tmp_path, format):
    feed = Feed(nginx.directory, nginx.tls_url, vhost)
    sr3 = Sr3(tmp_path / "sr3", vhost, ca=nginx.tls.ca)
    subscriber = sr3.subscribe(tmp_path / "data", format=format)
    files = feed.write_many(3)
    feed.announce(files, format)
    with subscriber:
        subscriber.eventually(lambda: not missing(files, tmp_path / "data"))

    posted = Collector(vhost, "xs_pump")
    sr3.post(nginx.directory, nginx.url, [files[0].rel_path], format=format, exchange="xs_pump")
    assert [message.describes(files[0]) for message in posted.messages()] == [True]
