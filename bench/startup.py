"""How long short commands take, as a multiple of a Python that only imports asyncio."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 9
GOAL = 4
PUMP = [str(Path(sys.executable).with_name("pump"))]
BASELINE = [sys.executable, "-c", "import asyncio"]
SETTINGS = "".join(f'[[flow]]\nname = "f{n}"\ndirectory = "data"\n' for n in range(30))


def seconds(command: list[str], code: int = 0) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != code or done.stderr:
        sys.exit(f"{' '.join(command)} ended with {done.returncode}: {done.stderr}")
    return time.perf_counter() - began


def row(title: str, command: list[str], code: int = 0, before=lambda: None) -> float:
    """Time the command and the baseline in turn, after one run that compiles the modules."""
    pairs = []
    for _ in range(1 + RUNS):
        before()
        pairs.append((seconds(command, code), seconds(BASELINE)))
    own, baseline = map(statistics.median, zip(*pairs[1:], strict=True))
    print(f"| {title} | {own * 1000:.0f} | {baseline * 1000:.0f} | {own / baseline:.1f} |", flush=True)
    return own / baseline


def main() -> None:
    print("| Command | ms | `import asyncio`, ms | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed pump has its modules compiled
        os.environ["PYTHONPYCACHEPREFIX"] = f"{home}/compiled"
        (file := Path(home, "settings.toml")).write_text(SETTINGS)
        status = [*PUMP, "status", str(file)]

        def edit() -> None:
            file.write_text(f"max_jobs = {time.monotonic_ns() % 251 + 1}\n{SETTINGS}")

        ratios = [row("`pump --help`", [*PUMP, "--help"]), row("`pump status`, stopped", status, 1)]
        with subprocess.Popen([*PUMP, "run", str(file)], stderr=subprocess.DEVNULL) as pump:
            try:
                while pump.poll() is None and subprocess.run(status, capture_output=True).returncode:
                    time.sleep(0.1)
                ratios.append(row("`pump status`, running", status))
                row("`pump status`, the first after an edit", status, before=edit)
            finally:
                pump.terminate()
        row("`pump check`", [*PUMP, "check", str(file)])
    sys.exit(max(ratios) > GOAL)


if __name__ == "__main__":
    main()
