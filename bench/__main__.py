"""python -m bench [PART...] prints the tables of docs/benchmarks.md. It needs the lab."""

import argparse
import signal
import sys
from pathlib import Path

from bench import (
    accuracy,
    alarms,
    cluster_speed,
    collisions,
    local_speed,
    model_speed,
    recorder_campaign,
    recorder_cost,
    slow_jobs,
    soak,
)
from bench.accuracy import tables, trials
from tests.lab.installed import CONTROLLER_BIN, lab_unavailable

SPEED = {
    "check": cluster_speed.whole_check,
    "diagnose": cluster_speed.hung_ranks,
    "alarm": alarms.sure_faults,
    "fresh-hang": alarms.fresh_hangs,
    "nodes": cluster_speed.many_nodes,
    "model": model_speed.large_models,
    "ranks": local_speed.many_ranks,
    "help": local_speed.help_text,
    "bandwidth": cluster_speed.bandwidth,
    "logs": local_speed.large_logs,
    "watch": cluster_speed.watch_cost,
    "watch-memory": cluster_speed.watch_memory,
}
PARTS = [*SPEED, "faults", "healthy", "profile", "soak", "collisions"]
PARTS += ["recorder", "recorder-cost"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    # Seeds below this one are for tuning the rules. Raise it when a rule changes.
    parser.add_argument("--seed", type=int, default=120_000)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--healthy", type=int, default=300)
    parser.add_argument("--stall-seconds", type=float, default=5, help="for those two parts")
    parser.add_argument("--workers", type=int, default=2, help="how many of their jobs run at once")
    parser.add_argument("--keep", type=Path, help="a folder for their evidence, to go on from")
    parser.add_argument("--slowed", type=int, default=100, help="and as many balanced jobs")
    parser.add_argument("--soak", type=int, default=200)
    parser.add_argument("--collisions", type=int, default=50)
    parser.add_argument("--programs", type=int, default=200, help="broken, and as many healthy")
    parser.add_argument(
        "--program",
        type=Path,
        default=CONTROLLER_BIN / "ringdoctor",
        help="another release's ringdoctor, for the collisions",
    )
    given = parser.parse_args()
    # A script's background job ignores SIGINT, and so would every command that is interrupted.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    parts = given.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if reason := lab_unavailable():
        sys.exit(reason)
    if SPEED.keys() & parts:
        print("| Work | Result | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for row in (row for name in parts if name in SPEED for row in SPEED[name]()):
        print(row, flush=True)
    healthy_seed = given.seed + given.faults
    last_seed = healthy_seed + given.healthy
    for name, scenes, seeds, table in (
        ("faults", trials.FAULTS, range(given.seed, healthy_seed), tables.of_faults),
        ("healthy", trials.HEALTHY, range(healthy_seed, last_seed), tables.of_healthy_jobs),
    ):
        if name in parts:
            drawn = [trials.draw(seed, scenes) for seed in seeds]
            outcomes = accuracy.run(drawn, given.stall_seconds, given.workers, given.keep)
            print(f"\n{name}: {len(outcomes)} of {len(drawn)} ran\n\n{table(outcomes)}", flush=True)
    if "profile" in parts:
        print(f"\nprofile\n\n{slow_jobs.table(given.seed, given.slowed)}", flush=True)
    if "soak" in parts:
        print(f"\nsoak\n\n{soak.table(given.seed, given.soak)}", flush=True)
    if "recorder" in parts:
        print(f"\nrecorder\n\n{recorder_campaign.table(given.seed, given.programs)}", flush=True)
    if "recorder-cost" in parts:
        print("\nrecorder-cost\n", *recorder_cost.rows(), sep="\n", flush=True)
    if "collisions" in parts:
        seeds = range(given.seed, given.seed + given.collisions)
        print(f"\ncollisions\n\n{collisions.table(seeds, given.program.absolute())}", flush=True)


main()
