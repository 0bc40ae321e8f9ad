"""The plugin behind a task's `java`: it has a class of the Data Exchange Server's kind called in a JVM."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

LAUNCHER = Path(__file__).with_name("RunPlugin.java")


class JavaPlugin:
    """Passes a plugin's arguments on to the Java class that `args[0]` names."""

    def process(
        self,
        base_path: str,
        aoi: str,
        processor: str,
        task: str,
        options: dict[str, Any],
        args: list[str],
        files: list[str] | None,
    ) -> int:
        table = [text for name, value in options.items() for text in (name, _text(value))]
        lists = (table, args, files or [])
        words = [
            base_path,
            aoi,
            processor,
            task,
            *(word for each in lists for word in (str(len(each)), *each)),
        ]
        if any("\0" in word for word in words):
            raise ValueError("an argument holds a NUL character")
        # Files, since a scan's paths may not fit on a command line, nor a Java int in an exit status.
        with tempfile.TemporaryDirectory(prefix="pump-java-") as folder:
            call, result = Path(folder, "call"), Path(folder, "result")
            call.write_bytes("\0".join(words).encode(errors="surrogateescape"))
            status = subprocess.call(["java", LAUNCHER, call, result])
            said = result.read_text() if result.exists() else None
        if said == "running" and 0 <= status < 128:  # the class has called System.exit
            return status
        if said is None or said in ("running", "threw"):
            os._exit(1)  # without a result, so a crash; its cause stays the last line of the output
        return int(said)


def _text(value: object) -> str:
    """DES's tables hold only text."""
    return value if isinstance(value, str) else json.dumps(value, default=str)
