"""Strike real runs with faults, and check with plain drivers that each keeps the promise."""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from campaign.families import FAMILIES, WEIGHTS
from campaign.mutations import MUTATIONS
from campaign.play import STRIKES, Campaign, play, run_lane
from campaign.report import Report
from campaign.shape import JOBS, TITLES, TRAITS
from campaign.world import World
from tests.support.servers import MissingServer


def _arguments():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=100, help="go on until this many have struck")
    add("--case", type=int, help="play this case alone")
    add("--lanes", type=int, default=2, help="cases played at once, each on its own servers")
    add("--strikes", type=int, default=STRIKES, help="commands to strike in each case")
    add("--only", nargs="+", choices=FAMILIES, default=FAMILIES, help="families of faults")
    add("--engines", nargs="+", choices=TITLES, default=TITLES)
    add("--jobs", nargs="+", choices=JOBS, default=JOBS)
    add("--traits", nargs="*", choices=TRAITS, help="give every case just these")
    add("--without", choices=MUTATIONS, help="take a safeguard out, to see the campaign fail")
    given = parser.parse_args()
    if min(given.faults, given.lanes, given.strikes) < 1:
        parser.error("--faults, --lanes and --strikes must be at least 1")
    if not set(given.only) & {*WEIGHTS, "cutover"}:
        parser.error(f"--only needs one that strikes a command: {', '.join(WEIGHTS)}, cutover")
    if "postgres" not in given.engines:
        parser.error("--engines needs postgres, the one engine that every job and fault can use")
    return given


def _run(given):
    chosen = (tuple(each) for each in (given.only, given.engines, given.jobs))
    traits = None if given.traits is None else tuple(given.traits)
    campaign = Campaign(given.seed, *chosen, given.without, given.strikes, traits)
    if given.case is not None:
        with closing(World()) as world:
            report = play(world, campaign, given.case)
        print(*report.violations, sep="\n", file=sys.stderr)
        return report
    share, total = -(-given.faults // given.lanes), Report()
    with ProcessPoolExecutor(given.lanes, multiprocessing.get_context("spawn")) as pool:
        lanes = [pool.submit(run_lane, campaign, share, n, given.lanes) for n in range(given.lanes)]
        for lane in lanes:
            total.add(lane.result())
    return total


def main():
    began = time.monotonic()
    try:
        report = _run(_arguments())
    except MissingServer as error:
        sys.exit(str(error))
    print(report.markdown(time.monotonic() - began))
    for violation in report.violations:
        print(*violation.splitlines()[:1], violation.split("To replay:")[1].splitlines()[0])
    sys.exit(bool(report.violations))


if __name__ == "__main__":
    main()
