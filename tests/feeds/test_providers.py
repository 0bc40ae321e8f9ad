"""Each provider's settings file, against stand-ins. Only its servers' addresses and its pace are changed."""

import base64
import bz2
import contextlib
import json
import re
import tomllib

import pytest
from aiohttp import web

from pump import Kind, Pump, Settings
from tests.announcement import notices
from tests.feeds.clock import Clock
from tests.servers.base import HOST, PROJECT
from tests.sources.support import snapshot
from tests.support import grib
from tests.support.waiting import eventually_async


@pytest.fixture
def shipped(site, stack, monkeypatch):
    def pump(name, addresses, more=""):
        text = (PROJECT / f"settings/{name}.toml").read_text() + more
        text = re.sub(r"(?m)^rate = .*", "", text)
        for real, stand_in in addresses.items():
            assert real in text
            text = text.replace(real, stand_in.rstrip("/"))
        hosts = re.findall(
            r"(?:https?|mqtts?|wss?|sqs)://(?:[^/@\s]*@)?([^/:'\s]+)", repr(tomllib.loads(text))
        )
        assert set(hosts) == {HOST}, "a real server is left"
        for variable in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(variable, variable.lower())
        (file := site.directory / "pump.toml").write_text(text)
        pump = Pump(Settings.load(file))
        stack.enter_context(pump.events.listening(site.events.append))
        return pump

    return pump


def landed(site):
    return {path: content for path, content in snapshot(site.data).items() if content is not None}


WIND = ["UGRD:10 m above ground", "VGRD:10 m above ground"]
MODELS = {  # the mirrors' hosts, a file's directory on the second, its path, its fields, and when it is due
    "gfs": (
        ["noaa-gfs-bdp-pds.s3.amazonaws.com", "storage.googleapis.com", "nomads.ncep.noaa.gov"],
        "global-forecast-system",
        "gfs.20260301/12/atmos/gfs.t12z.pgrb2.0p25.f000",
        ["PRMSL:mean sea level", "TMP:2 m above ground", *WIND],
        12_000,
    ),
    "hrrr": (
        ["noaa-hrrr-bdp-pds.s3.amazonaws.com", "storage.googleapis.com"],
        "high-resolution-rapid-refresh",
        "hrrr.20260301/conus/hrrr.t12z.wrfsfcf00.grib2",
        ["REFC:entire atmosphere", "TMP:2 m above ground", *WIND],
        2700,
    ),
    "ecmwf": (
        ["data.ecmwf.int", "storage.googleapis.com", "ecmwf-forecasts.s3.eu-central-1.amazonaws.com"],
        "ecmwf-open-data",
        "20260301/12z/ifs/0p25/oper/20260301120000-0h-oper-fc.grib2",
        ["2t", "10u", "10v", "msl", "gh:500"],
        21_600,
    ),
}


@pytest.mark.parametrize("model", MODELS)
async def test_a_models_fields_come_from_the_mirror_that_has_them(
    site, shipped, serve, nginx, monkeypatch, model
):
    hosts, directory, path, wanted, delay = MODELS[model]
    make, other = (grib.ecmwf_file, "gh:850") if model == "ecmwf" else (grib.wgrib2_file, "TMP:850 mb")
    messages = make(nginx.directory / directory / path, [other, *wanted])
    addresses = {f"https://{host}": (await serve()).url for host in hosts} | {
        f"https://{hosts[1]}": nginx.url
    }
    clock = Clock(monkeypatch)
    clock.set(delay - 60)
    async with shipped(model, addresses):
        await clock.reach_noon(site, delay)
        await site.until()
    assert landed(site) == {f"{model}/{path}": b"".join(messages[name] for name in wanted)}


async def test_dwd(site, shipped, server, monkeypatch):
    name = "icon-eu_europe_regular-lat-lon_single-level_2026030112_000_{}.grib2".format
    for field in "T_2M", "TOT_PREC":
        packed = bz2.compress(field.encode())
        server.files[f"weather/nwp/icon-eu/grib/12/{field.lower()}/{name(field)}.bz2"] = packed
    clock = Clock(monkeypatch)
    async with shipped("dwd", {"https://opendata.dwd.de": server.url}):
        await clock.reach_noon(site, 9000, sources=2)
        await site.until(count=2)
    assert landed(site) == {f"icon-eu/{name(field)}": field.encode() for field in ("T_2M", "TOT_PREC")}


async def test_goes(site, shipped, moto, sqs, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    key = "ABI-L2-CMIPC/2026/060/12/OR_ABI-L2-CMIPC-M6C{}_G19_s20260601201171.nc".format
    with contextlib.closing(moto.client("s3")) as s3:
        s3.create_bucket(Bucket="noaa-goes19")
        s3.put_object(Bucket="noaa-goes19", Key=key("13"), Body=b"content", ACL="public-read")
    sqs.send(*(notices.in_sns(notices.s3_event(key(band))) for band in ("02", "13")))
    queue = "sqs://sqs.us-east-1.amazonaws.com"
    addresses = {f"{queue}/123456789012/goes": sqs.url, f'{queue}"': f'{sqs.url}"\nendpoint = "{moto.url}"'}
    async with shipped("goes", addresses, f'[[remote]]\nurl = "s3://noaa-goes19"\nendpoint = "{moto.url}"'):
        await site.until()
        await eventually_async(lambda: sqs.count() == 0)
    assert landed(site) == {f"goes/{key('13')}": b"content"}


async def test_stac(site, shipped, server):
    def search(request):
        assert re.fullmatch(r"[-\d]+T[:\d]+Z/[-\d]+T[:\d]+Z", request.query["datetime"])
        item = notices.stac_item(request.query.get("next", "a"), server.url)
        item["assets"]["visual"] = item["assets"]["red"] | {"href": f"{server.url}{item['id']}/TCI.tif"}
        following = {"rel": "next", "method": "GET", "href": str(request.url.update_query(next="b"))}
        return {"type": "FeatureCollection", "features": [item], "links": [following][: item["id"] == "a"]}

    server.files |= {"v1/search": search, "a/TCI.tif": b"content", "b/TCI.tif": b"content"}
    async with shipped("stac", {"https://earth-search.aws.element84.com": server.url}):
        await site.until(count=2)
    assert landed(site) == {f"sentinel-2/{name}/TCI.tif": b"content" for name in "ab"}


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def redirect(url, **headers):
    return web.Response(status=302, headers={"Location": url, **headers})


async def test_earthdata(site, shipped, serve):
    cmr, login, archive = await serve(), await serve(), await serve()

    def search(request):
        place = int(request.headers.get("CMR-Search-After", "[0]")[1:-1])
        items = [notices.granule(f"{place}.nc", archive.url)] if place < 2 else []
        return web.json_response({"items": items}, headers={"CMR-Search-After": f"[{place + 1}]"})

    def authorize(request):
        if request.headers.get("Authorization") != basic("earthdata_username", "earthdata_password"):
            return web.Response(status=401)
        return redirect(f"{archive.url}login?state={request.query['state']}")

    def protected(request):
        if request.cookies.get("session") == "ok":
            return web.Response(body=b"content")
        return redirect(f"{login.url}oauth/authorize?state={request.path}")

    cmr.files["search/granules.umm_json"], login.files["oauth/authorize"] = search, authorize
    archive.files = dict.fromkeys(["0.nc", "1.nc"], protected)
    archive.files["login"] = lambda asked: redirect(
        asked.query["state"], **{"Set-Cookie": "session=ok; Path=/"}
    )
    addresses = {
        "https://cmr.earthdata.nasa.gov": cmr.url,
        "https://${EARTHDATA_USERNAME}@urs.earthdata.nasa.gov": login.url.replace(
            "//", "//earthdata_username@"
        ),
        "https://archive.podaac.earthdata.nasa.gov": archive.url,
    }
    async with shipped("earthdata", addresses):
        await site.until(count=2)
    assert landed(site) == {"mur/0.nc": b"content", "mur/1.nc": b"content"}
    assert not any("Authorization" in request.headers for request in cmr.asked + archive.asked)


async def test_knmi(site, shipped, serve, mosquitto):
    api, store = await serve(), await serve()
    notice = notices.knmi("a.h5", api.url)
    store.files["a.h5"] = b"content"
    api.files[notice["data"]["url"].removeprefix(api.url)] = lambda request: (
        {"temporaryDownloadUrl": f"{store.url}a.h5?signature=1"}
        if request.headers.get("Authorization") == "knmi_open_data_key"
        else web.Response(status=403)
    )
    addresses = {
        "wss://token@mqtt.dataplatform.knmi.nl": f"ws://{mosquitto.user}@{HOST}:{mosquitto.websocket_port}",
        "${KNMI_NOTIFICATION_KEY}": mosquitto.password,
        "https://api.dataplatform.knmi.nl": api.url,
    }
    async with shipped("knmi", addresses):
        await site.until(Kind.CONNECTED)
        mosquitto.publish([("dataplatform/file/v1/radar_forecast/2.0/created", json.dumps(notice))])
        await site.until()
    assert landed(site) == {"knmi/radar_forecast/2.0/a.h5": b"content"}
    assert "Authorization" not in store.asked[0].headers


async def test_eumetsat(site, shipped, server, mosquitto):
    def only_with(authorization, answer):
        return lambda request: (
            answer() if request.headers.get("Authorization") == authorization else web.Response(status=401)
        )

    token = {"access_token": "token", "token_type": "Bearer", "expires_in": 3600}
    server.files["token"] = only_with(basic("eumetsat_key", "eumetsat_secret"), lambda: token)
    product = "data/download/1.0.0/collections/EO:EUM:DAT:MSG:CLM/products/MSG4-1"
    server.files[product] = only_with("Bearer token", lambda: web.Response(body=b"content"))
    broker = f"{HOST}:{mosquitto.port}"
    addresses = {
        "mqtts://${EUMETSAT_MQTT_USER}@subscribe.data.eumetsat.int": f"mqtt://{mosquitto.user}@{broker}",
        "mqtts://subscribe.data.eumetsat.int": f"mqtt://{broker}",
        "${EUMETSAT_MQTT_PASSWORD}": mosquitto.password,
        "https://api.eumetsat.int": server.url,
    }
    async with shipped("eumetsat", addresses):
        await site.until(Kind.CONNECTED)
        notice = json.dumps(notices.eumetsat("MSG4-1", server.url))
        mosquitto.publish([("org/eumetsat/ds/notification/MSG4/eo:eum:dat:msg:clm", notice)])
        await site.until()
    assert landed(site) == {"eumetsat/MSG4-1.zip": b"content"}


async def test_a_global_replay_fills_a_gap_and_fetches_nothing_twice(site, shipped, server, mosquitto):
    topic = "cache/a/wis2/ca-eccc-msc/data/core/weather/surface-based-observations/synop"
    replayed = []

    def notification(name):
        server.files[f"cache/{name}"] = name.encode()
        properties = {"pubtime": notices.TIME, "data_id": name}
        links = [{"rel": "canonical", "href": f"{server.url}cache/{name}"}]
        message = {"type": "Feature", "id": name, "geometry": None, "properties": properties, "links": links}
        replayed.append(message | {"properties": properties | {"topic": topic}})
        return json.dumps(message)

    items = "collections/wis2-notification-messages/items"
    server.files[items] = lambda request: {"features": replayed * (request.query["topic"] == topic)}
    addresses = {
        "https://wis2-grep.weather.gc.ca": server.url,
        "mqtts://everyone:everyone@globalbroker.meteo.fr": mosquitto.url,
    }
    async with shipped("wis2-replay", addresses):
        await site.until(Kind.CONNECTED, 2)
        mosquitto.publish([(topic, notification("heard"))])
        await site.until()
    notification("dropped")
    async with shipped("wis2-replay", addresses):
        await site.until(count=2)
        await site.until(Kind.DUPLICATE)
    assert landed(site) == {f"wis2/ca-eccc-msc/{name}": name.encode() for name in ("heard", "dropped")}
    assert [path for path in server.downloads() if path != items] == ["cache/heard", "cache/dropped"]
