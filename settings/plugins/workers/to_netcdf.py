"""Joins the cropped files of one HRDPS run into one netCDF file, with wgrib2."""

import logging
import subprocess
import tempfile
from pathlib import Path

from pump import NowcastWorker, WorkerError

NAME = "to_netcdf"
logger = logging.getLogger(NAME)


def main():
    worker = NowcastWorker(NAME, description=__doc__)
    worker.init_cli()
    worker.cli.add_argument("date", help="The run's date, as YYYYMMDD.")
    worker.cli.add_argument("run", choices=["00", "06", "12", "18"], help="The run's hour.")
    worker.run(to_netcdf, success, failure)


def success(parsed_args):
    logger.info("the %s %sZ run is in netCDF", parsed_args.date, parsed_args.run)
    return "success"


def failure(parsed_args):
    logger.critical("the %s %sZ run could not be converted", parsed_args.date, parsed_args.run)
    return "failure"


def to_netcdf(parsed_args, config, tell_manager):
    here = config.file.parent
    folder = here / config["grib"] / parsed_args.date / parsed_args.run
    if not (files := sorted(folder.glob("*/*.grib2.small"))):
        raise WorkerError(f"there are no cropped files in {folder}")
    archive = here / config["archive"]
    archive.mkdir(parents=True, exist_ok=True)
    target = archive / f"hrdps_{parsed_args.date}_{parsed_args.run}.nc"
    # The result gets its name only when it is whole: after a crash, the worker is simply run again.
    with tempfile.TemporaryDirectory(dir=archive, prefix=".") as scratch:
        joined, converted = Path(scratch, "run.grib2"), Path(scratch, "run.nc")
        with joined.open("wb") as stream:  # GRIB files can be put end to end
            for file in files:
                stream.write(file.read_bytes())
        if subprocess.run(["wgrib2", joined, "-netcdf", converted], stdout=subprocess.DEVNULL).returncode:
            raise WorkerError("wgrib2 failed")
        converted.replace(target)
    return {f"{parsed_args.date} {parsed_args.run}": {"file": target, "from": len(files)}}


if __name__ == "__main__":
    main()
