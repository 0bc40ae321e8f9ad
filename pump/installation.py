"""How pump was installed, and so which command adds an extra to it. It is not on a package index."""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

NAME = "pump-flow"


def command_for(extra: str) -> str:
    """The command that adds an extra to this installation, and keeps those that it has."""
    own = importlib.metadata.distribution(NAME)
    prefix = Path(sys.prefix)
    if (receipt := prefix / "uv-receipt.toml").exists():
        return _for_uv_tool(extra, tomllib.loads(receipt.read_text(encoding="utf-8"))["tool"], own)
    words = _source(own, [extra]) or _libraries(own, extra)
    if (metadata := prefix / "pipx_metadata.json").exists():
        venv = json.loads(metadata.read_bytes()).get("environment") or prefix.name
        return shlex.join(["pipx", "runpip", venv, "install", *words])
    if (own.read_text("INSTALLER") or "").strip() == "uv" and not importlib.util.find_spec("pip"):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *words])
    return shlex.join([sys.executable, "-m", "pip", "install", *words])


def _for_uv_tool(extra: str, tool: dict[str, Any], own: importlib.metadata.Distribution) -> str:
    """uv makes the environment anew, so the extras that it has must be named again."""
    first, *others = tool["requirements"]
    if first["name"] == NAME and not others and (words := _source(own, [*first.get("extras", ()), extra])):
        return shlex.join(["uv", "tool", "install", *words])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *_libraries(own, extra)])


def _source(own: importlib.metadata.Distribution, extras: list[str]) -> list[str]:
    """What installs pump from where it came. It is empty if that is not known, or is gone."""
    origin = json.loads(own.read_text("direct_url.json") or "{}")
    url, wanted = origin.get("url", ""), f"[{','.join(dict.fromkeys(extras))}]"
    if vcs := origin.get("vcs_info"):
        # The same commit, as an extra is no reason to upgrade. pip records a URL's spaces unquoted.
        url = f"{vcs['vcs']}+{url.replace(' ', '%20')}@{vcs['commit_id']}"
    elif url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path), origin.get("subdirectory", ""))
        editable = origin.get("dir_info", {}).get("editable", False)
        return [*["-e"] * editable, f"{path}{wanted}"] if path.exists() else []
    below = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return [f"{NAME}{wanted} @ {url}{below}"] if url else []


def _libraries(own: importlib.metadata.Distribution, extra: str) -> list[str]:
    """What the extra consists of. Asking an index for pump by name could bring a stranger's package."""
    pairs = (line.replace('"', "'").partition(";") for line in own.requires or ())
    return [library.strip() for library, _, marker in pairs if f"extra == '{extra}'" in marker]
