"""Runs clang-tidy on one unit, unless exactly that unit has passed before.

    tidy_once.py CLANG_TIDY [OPTIONS] -p BUILD_FOLDER UNIT

A pass is kept under a hash of the tool's version, its settings, the unit's compile command and
every file that it includes. Paths count from the checkout's root, so all checkouts share passes.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gradkern-tidy"


def key_of(command: list[str]) -> str | None:
    """None for a unit that the build does not compile, or whose includes it cannot list."""
    folder, unit = command[-2:]
    entries = json.loads(Path(folder, "compile_commands.json").read_text())
    digest = hashlib.sha256()
    parts = [subprocess.check_output([command[0], "--version"]), shlex.join(command).encode()]
    parts.append((ROOT / ".clang-tidy").read_bytes())
    own = [entry for entry in entries if entry["file"] == unit]
    for entry in own:
        compiler = shlex.split(entry["command"])
        output = compiler.index("-o")
        listing = [*compiler[:output], "-M", *compiler[output + 2 :]]
        rule = subprocess.run(listing, cwd=entry["directory"], capture_output=True, check=False)
        if rule.returncode != 0:
            return None
        _target, *included = shlex.split(rule.stdout.decode().replace("\\\n", ""))
        parts += [entry["command"].encode(), shlex.join(included).encode()]
        parts += [Path(entry["directory"], name).read_bytes() for name in included]
    for part in parts:
        digest.update(part.replace(os.fsencode(ROOT), b"") + b"\0")
    return digest.hexdigest() if own else None


def main() -> int:
    command = sys.argv[1:]
    key = key_of(command)
    if key is not None and (PASSES / key).exists():
        return 0
    print(f"clang-tidy {command[-1]}", file=sys.stderr)
    status = subprocess.call(command)
    if key is not None and status == 0:
        PASSES.mkdir(parents=True, exist_ok=True)
        (PASSES / key).touch()
    return status


if __name__ == "__main__":
    sys.exit(main())
