"""From a seed to cases, and from cases to counts."""

import sys
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from random import Random

import duckdb

from campaign.case import Case, Shape
from campaign.faults import BETWEEN, WEIGHTS, is_between_attempts, striking
from campaign.judge import Violation, require
from campaign.report import Report
from campaign.world import World

FAMILIES = (*WEIGHTS, *BETWEEN)
ENGINES = ("postgres", "sqlite", "duckdb", "mariadb")
JOBS = ("bare", "staged", "feed")
_SOURCES = {"postgres": 6, "sqlite": 2, "mariadb": 1}
_TARGETS = {"postgres": 6, "duckdb": 3, "sqlite": 2, "mariadb": 1}
_TRACKERS = {"postgres": 1, "sqlite": 1}
STRIKES, _MOST_COMMANDS_TO_FINISH = 8, 6


@dataclass(frozen=True)
class Campaign:
    seed: int
    families: tuple = FAMILIES
    engines: tuple = ENGINES
    jobs: tuple = JOBS
    without: str | None = None
    strikes: int = STRIKES

    def replay(self, number):
        words = [f"scripts/campaign --seed {self.seed} --case {number}"]
        for flag, chosen, usual in (
            ("only", self.families, FAMILIES),
            ("engines", self.engines, ENGINES),
            ("jobs", self.jobs, JOBS),
        ):
            words += [f"--{flag} {' '.join(chosen)}"] * (chosen != usual)
        words += [f"--strikes {self.strikes}"] * (self.strikes != STRIKES)
        return " ".join(words + [f"--without {self.without}"] * bool(self.without))

    def shape(self, random):
        job = random.choice(self.jobs)
        sources = {e: w for e, w in _SOURCES.items() if (job, e) != ("feed", "sqlite")}
        engines = [_draw(random, each, self.engines) for each in (sources, _TARGETS, _TRACKERS)]
        return Shape(job, *engines, workers=random.choice([1, 1, 3]))


def _draw(random, weights, allowed):
    names = [name for name in weights if name in allowed]
    return random.choices(names, [weights[name] for name in names])[0]


def play(world, campaign, number):
    random, report = Random(f"{campaign.seed}/{number}"), Report()
    shape = campaign.shape(random)
    with closing(Case(world, shape, random, campaign.without)) as case:
        case.set_up()
        try:
            _strike(case, campaign)
            _finish(case)
        # The forked command asserts that there is no traceback, and each wait that it ends.
        # A target file that its own driver cannot open is a violation too.
        except (Violation, AssertionError, duckdb.IOException) as error:
            lines = [f"VIOLATION: {error}", f"To replay:  {campaign.replay(number)}", str(shape)]
            report.violations.append("\n".join([*lines, *case.story]))
        report.add_case(case)
    return report


def _strike(case, campaign):
    random, strikes, families = case.random, striking(case), campaign.families
    usable = [family for family in families if strikes.get(family)]
    between = [fault for family, fault in BETWEEN.items() if family in families]
    for _ in range(campaign.strikes * bool(usable)):
        if case.finished:
            case.write()
            follows = case.shape.job == "feed" and random.random() < 0.5
            case.next = ["follow" if follows else "sync", "job"]
        random.choice(strikes[_draw(random, WEIGHTS, usable)])(case)
        while between and not case.finished and random.random() < 0.5 and is_between_attempts(case):
            random.choice(between)(case)


def _finish(case):
    for _ in range(_MOST_COMMANDS_TO_FINISH):
        if not case.finished:
            case.conclude(case.spawn(case.next))
    require(case.finished, "left alone, the run did not end")


def run_lane(campaign, faults, lane, lanes):
    """Plays every `lanes`th case, on servers of its own, until `faults` have struck."""
    total, numbers = Report(), count(lane, lanes)
    with closing(World()) as world:
        while total.faults < faults:
            number = next(numbers)
            report = play(world, campaign, number)
            total.add(report)
            for violation in report.violations:
                print(violation, end="\n\n", file=sys.stderr, flush=True)
            print(f"case {number}: {report.faults} faults", file=sys.stderr, flush=True)
    return total
