"""The shipped forecast settings, as they are, against RabbitMQ and nginx."""

import itertools
import os
import random
import shutil
import tomllib

from tests.servers.base import PROJECT
from tests.support.feed import Feed
from tests.support.process import PumpProcess

SETTINGS = (PROJECT / "settings/forecast.toml").read_text()
VARIABLES = tomllib.loads(SETTINGS)["set"][0]["members"]["variable"]

# Stands in for the real one: it copies its input to its output.
WGRIB2 = 'for last; do :; done; echo "$2 $1" >> notes; exec cp "$1" "$last"'


def test_two_overlapping_runs_with_lost_announcements_and_a_crash_each_start_the_worker_once(
    site, nginx, vhost
):
    site.program("bin/wgrib2", WGRIB2)
    shutil.copytree(PROJECT / "settings/plugins", site.directory / "plugins")
    feed, chance = Feed(nginx.directory, nginx.url, vhost), random.Random(4)
    files = [
        feed.write(
            f"20250131/WXO-DD/model_hrdps/continental/2.5km/{run}/{hour:03}/"
            f"20250131T{run}Z_MSC_HRDPS_{variable}_RLatLon0.0225_PT{hour:03}H.grib2",
            f"{run} {hour} {variable}\n".encode(),
        )
        for run, hour, variable in itertools.product(("00", "06"), range(1, 49), VARIABLES)
    ]
    assert len(files) == 2 * 528
    never = [files[17], files[400], files[900]]
    announced = [file for file in files if file not in never]
    announced += chance.sample(announced, 100)
    chance.shuffle(announced)
    env = {
        "FORECAST_BROKER": vhost.url,
        "FORECAST_ORIGIN": nginx.url,
        "FORECAST_QUIET": "2s",
        "PATH": f"{site.directory / 'bin'}:{os.environ['PATH']}",
    }
    with PumpProcess(site.directory, SETTINGS, env=env) as pump:
        pump.wait_for_log(" connected")
        feed.announce(announced, format="v02")
        pump.eventually(lambda: len(site.notes) > 400)
        pump.kill()
        assert len(site.notes) < len(files)
        pump.start()
        pump.eventually(lambda: pump.log.count("[to_netcdf]") >= 4, timeout=180)  # each starts, and is done
        assert pump.stop() == 0

    for file in files:
        cropped = site.data / "hrdps/20250131" / f"{file.rel_path.split('/', 5)[5]}.small"
        assert cropped.read_bytes() == (nginx.directory / file.rel_path).read_bytes()
    assert {f"/{file.rel_path}" for file in never} <= {request.uri for request in nginx.requests()}
    crops = sum(note.startswith("-small_grib") for note in site.notes)
    assert len(files) <= crops <= len(files) + 4, "only the jobs that were cut short run again"
    assert sum(note.startswith("-netcdf") for note in site.notes) == 2
    for run in ("00", "06"):
        assert len((site.data / f"netcdf/hrdps_20250131_{run}.nc").read_text().splitlines()) == 528
    assert pump.command("retry list").stdout == "No waiting or dead items.\n"
