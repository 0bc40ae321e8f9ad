"""`pump fetch` where the providers keep their files: on HTTPS and in buckets."""

import uuid

import pytest

from pump.errors import PumpError, SettingsError
from tests.cli.test_fetch import fetch, files, here, serve  # noqa: F401
from tests.servers.moto import isolate
from tests.support.grib import levels, wgrib2_file
from tests.support.process import run_pump


@pytest.fixture
def objects(moto, monkeypatch):
    """Puts an object into a new bucket, and returns its URL."""
    isolate(monkeypatch)
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
    client, name = moto.client("s3"), uuid.uuid4().hex
    client.create_bucket(Bucket=name)

    def put(key, content, acl="public-read"):
        client.put_object(Bucket=name, Key=key, Body=content, ACL=acl)
        return f"s3://{name}/{key}"

    yield put
    client.close()


def test_https_needs_a_certificate_that_is_trusted(nginx, here, monkeypatch):  # noqa: F811
    monkeypatch.setattr("pump.service.fetch.tally.GIVE_UP", 0.3)
    url = serve(nginx, "a", b"a").replace(nginx.url, nginx.tls_url)
    assert "certificate" in fetch(url, fails=PumpError)
    assert files(here) == {}
    result = run_pump("fetch", url, env={"SSL_CERT_FILE": str(nginx.tls.ca)})
    assert (result.stdout, files(here)) == ("1 file fetched.\n", {"a": b"a"})


def test_a_public_object_is_fetched_once(objects, here):  # noqa: F811
    url = objects("run/a b+c", b"a")
    assert fetch(url) == "1 file fetched.\n"
    assert fetch(url) == "0 files fetched, and 1 there already.\n"
    assert files(here) == {"a b+c": b"a"}


def test_a_private_object_takes_the_keys_in_the_environment(objects, here, monkeypatch):  # noqa: F811
    monkeypatch.setattr("pump.service.fetch.tally.GIVE_UP", 0.3)
    url = objects("a", b"a", "private")
    assert "403" in fetch(url, fails=PumpError)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert fetch(url) == "1 file fetched.\n"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "ftp://127.0.0.1")
    assert "AWS_ variables" in fetch(url, fails=SettingsError)


def test_fields_are_selected_from_an_object(objects, here, tmp_path):  # noqa: F811
    wgrib2_file(tmp_path / "f", ["TMP:2 m", "RH:2 m", "VIS:sfc"])
    url, _ = (objects(name, (tmp_path / name).read_bytes()) for name in ("f", "f.idx"))
    assert fetch(url, "--select=:TMP:", "--select=:VIS:") == "1 file fetched.\n"
    assert levels(here / "f") == [0, 2]
