"""Holds the program's estimates of time against the clock. Run it on a quiet machine.

    python benchmarks/time_estimates.py fit digits --method mit-a
    python benchmarks/time_estimates.py compare digits --methods erm,lambda --seeds 1

For `fit` it takes the first time left that is printed, and for a study that of `--dry-run`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "mixcal_cli", *sys.argv[1:], "--out", out, "--json"]
        said = since = None
        if sys.argv[1] != "fit":
            planned = subprocess.run([*command, "--dry-run"], capture_output=True, check=True)
            said = json.loads(planned.stdout)["seconds"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8"
        ) as process:
            for line in process.stderr or ():
                if said is None and (left := re.search(r"(\d+):(\d+):(\d+) left", line)):
                    hours, minutes, seconds = map(int, left.groups())
                    said, since = 3600 * hours + 60 * minutes + seconds, time.monotonic()
                elif since is None and line.startswith("Runs:"):
                    since = time.monotonic()
    if process.returncode or said is None or since is None:
        sys.exit("The command failed, or gave no estimate.")
    took = time.monotonic() - since
    print(f"It said {said:.0f} s and took {took:.0f} s: a ratio of {said / took:.2f}.")


if __name__ == "__main__":
    main()
