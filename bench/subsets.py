"""GRIB subsets: `pump fetch --select` against Herbie, FastHerbie and ecmwf-opendata. python -m bench.subsets

Each takes 8 fields from each of 40 files that are laid out like GFS's, from nginx behind a relay with a
round trip of 50 ms. The peers are installed once, in an environment of their own.
"""

import argparse
import contextlib
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.servers.base import HOST, PROJECT
from tests.servers.nginx import Nginx
from tests.servers.relay import Relay
from tests.support.grib import OLD, ecmwf_line, message

FILES, RECORDS, ROUND_TRIP = 40, 743, 0.05
RUNS, ENOUGH = 5, 15  # each figure is the median of so many runs, or of as many as begin in so many seconds
# Where these fields lie in a GFS file of 0.25 degrees: 6 ranges.
WANTED = {
    0: ("PRMSL:mean sea level", "msl"),
    560: ("PRES:surface", "sp"),
    580: ("TMP:2 m above ground", "2t"),
    581: ("SPFH:2 m above ground", "2sh"),
    587: ("UGRD:10 m above ground", "10u"),
    588: ("VGRD:10 m above ground", "10v"),
    595: ("APCP:surface", "tp"),
    652: ("DSWRF:surface", "ssrd"),
}
GFS_RECORD = 727_000  # bytes, on average
PEERS = ("herbie-data==2026.10.0", "ecmwf-opendata==0.3.35")
FOLDER = "20260601/00z/ifs/0p25/oper"

# Herbie's own models name public servers, so it is given one that has only the local one.
HERBIE = """
import sys, herbie, herbie.models
url, folder, count, search = sys.argv[1:]
class bench:
    def template(self):
        self.DESCRIPTION, self.DETAILS, self.PRODUCTS = "bench", {}, {"all": "all"}
        self.SOURCES = {"nginx": f"{url}%s/20260601000000-{self.fxx}h-oper-fc.grib2"}
        self.IDX_SUFFIX, self.LOCALFILE = [".grib2.idx"], f"{self.fxx}.grib2"
herbie.models.bench = bench
keys = dict(model="bench", product="all", priority=["nginx"], save_dir=folder, verbose=False)
""".replace("%s", FOLDER)
PROGRAMS = {
    "Herbie": HERBIE
    + "for n in range(int(count)): herbie.Herbie('2026-06-01', fxx=n, **keys).download(search)",
    "FastHerbie": HERBIE
    + "herbie.FastHerbie(['2026-06-01'], list(range(int(count))), **keys).download(search)",
    "ecmwf-opendata": """
import sys, ecmwf.opendata
url, folder, count, fields = sys.argv[1:]
ecmwf.opendata.Client(source=url.rstrip("/"), maximum_retries=1).retrieve(
    date="20260601", time=0, type="fc", step=list(range(int(count))), param=fields.split(","),
    target=f"{folder}/all.grib2",
)
""",
}


def make_files(directory, record):
    """Write the files, with holes for what nobody reads. Return each one's path and its wanted messages."""
    chance, files = random.Random(0), {}
    sizes = [int(record * chance.uniform(0.5, 1.5)) for _ in range(RECORDS)]
    directory.mkdir(parents=True)
    for step in range(FILES):
        path = directory / f"20260601000000-{step}h-oper-fc.grib2"
        noaa, ecmwf, wanted, offset = [], [], [], 0
        with path.open("wb") as file:
            for number, size in enumerate(sizes):
                name, param = WANTED.get(
                    number, (f"VAR{number % 16}:{number} mb", f"p{number % 16}:{number}")
                )
                if number in WANTED or number == RECORDS - 1:
                    content = message(number, size, seed=step)
                    size = len(content)
                    os.pwrite(file.fileno(), content, offset)
                    wanted += [content] * (number in WANTED)
                noaa.append(f"{number + 1}:{offset}:d=2026060100:{name}:{step} hour fcst:\n")
                ecmwf.append(ecmwf_line(param, offset, size, step) + "\n")
                offset += size
        os.utime(path, (OLD, OLD))
        Path(f"{path}.idx").write_text("".join(noaa))
        path.with_suffix(".index").write_text("".join(ecmwf))
        files[path.name] = b"".join(wanted)
    return files


def peers_python(environment):
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    if not all(any(environment.glob(f"lib/*/*/{_as_folder(peer)}.dist-info")) for peer in PEERS):
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS], check=True)
    return python


def _as_folder(requirement):
    return requirement.replace("-", "_").replace("==", "-")


def measure(command, home):
    """Run a program to its end. Return its seconds and its CPU seconds, start-up included."""
    (home / "data").mkdir(parents=True)
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(PROJECT)}
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    result = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True, timeout=300)
    seconds, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        raise SystemExit(result.stderr)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def verify(folder, wanted):
    """Every subset must be there, byte for byte: each in a file, or all in one."""
    found = [file.read_bytes() for file in folder.rglob("*.grib2")]
    if sorted(found) != sorted(wanted) and found != [b"".join(wanted)]:
        raise SystemExit(f"{folder} does not hold the subsets")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/pump/bench-peers", metavar="VENV")
    parser.add_argument("--record", type=int, default=GFS_RECORD, help="bytes in a field, on average")
    parser.add_argument("--one-range", action="store_true", help="one range for each request, as at S3")
    parser.add_argument("--only", help="the subjects to run, such as pump,FastHerbie")
    options = parser.parse_args()
    python = peers_python(options.peers)
    with contextlib.ExitStack() as stack:
        homes = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nginx = stack.enter_context(Nginx("max_ranges 1;" * options.one_range))
        url = f"http://{HOST}:{stack.enter_context(Relay(nginx.port, ROUND_TRIP)).port}/"
        files = make_files(nginx.directory / FOLDER, options.record)
        os.sync()
        names, params = zip(*WANTED.values(), strict=True)
        pump = [sys.executable, "-m", "pump", "fetch", "--to", "data"]
        pump += [*(f"--select=:{name}:" for name in names), *(f"{url}{FOLDER}/{name}" for name in files)]
        commands = {"pump": pump}
        for subject, program in PROGRAMS.items():
            fields = f":(?:{'|'.join(names)}):" if "Herbie" in subject else ",".join(params)
            if options.one_range:  # as it is set up for the clouds
                program = program.replace(
                    "maximum_retries",
                    "source_accept_ranges=True, source_accept_multiple_ranges=False, maximum_retries",
                )
            commands[subject] = [python, "-c", program, url, "data", str(FILES), fields]
        print(f"8 fields from each of {FILES} files: {sum(map(len, files.values())) / 1e6:.0f} MB at 50 ms")
        print(f"{'':16}{'seconds':>8}{'CPU s':>8}{'requests':>10}{'x pump':>8}")
        for subject, command in commands.items():
            if subject != "pump" and options.only and subject not in options.only.split(","):
                continue
            runs = []
            while len(runs) < RUNS and sum(run[0] for run in runs) < ENOUGH:
                asked, home = len(nginx.requests()), homes / f"{subject}-{len(runs)}"
                runs.append((*measure(command, home), len(nginx.requests()) - asked))
                verify(home / "data", list(files.values()))
            seconds, cpu, requests = statistics.median_low(runs)
            if subject == "pump":
                ours = seconds
            print(f"{subject:16}{seconds:8.2f}{cpu:8.2f}{requests:10}{seconds / ours:8.1f}")


if __name__ == "__main__":
    main()
