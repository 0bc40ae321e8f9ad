"""What sr3 3.3.1 did on loopback servers: the messages it sent, and where it placed files."""

import json
from pathlib import Path


def cases(name):
    lines = Path(__file__).with_name(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return {case["name"]: case for case in map(json.loads, lines)}
