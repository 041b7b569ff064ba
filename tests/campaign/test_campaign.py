"""A short campaign, and the evidence that a campaign can fail."""

from contextlib import closing
from random import Random

import pytest

from campaign import faults
from campaign.case import RESUME, Case, Shape
from campaign.play import Campaign, play
from campaign.report import Report
from campaign.world import World
from tests.support.servers import MissingServer, missing, postgres_bin

ENGINES = ("postgres", "sqlite", "duckdb")


@pytest.fixture(scope="module")
def world():
    try:
        postgres_bin()
    except MissingServer as error:
        missing(str(error))
    with closing(World()) as made:
        yield made


def test_a_short_campaign_finds_the_promise_kept(world):
    total = Report()
    for number, job in enumerate(("bare", "staged", "feed")):
        total.add(play(world, Campaign(1, engines=ENGINES, jobs=(job,), strikes=4), number))
    assert not total.violations, "\n\n".join(total.violations)
    assert total.faults >= 6
    assert f"| **All** | {total.faults} |" in total.markdown()


@pytest.mark.parametrize(
    ("safeguard", "families", "seed", "complaint"),
    [
        ("epoch-check", ("replace",), 33, "had been replaced changed the target"),
        ("shared-transaction", ("kill",), 21, "refused as ['target-changed']"),
        ("proof", ("kill", "write"), 79, "equals no state of the source"),
    ],
)
def test_the_campaign_catches_the_removal_of(world, safeguard, families, seed, complaint):
    # With these seeds the first case shows it, which keeps the test short.
    campaign = Campaign(seed, families, ("postgres",), ("bare",), without=safeguard, strikes=1)
    found = (each for number in range(60) for each in play(world, campaign, number).violations)
    violation = next(found, "it went unnoticed")
    assert complaint in violation
    assert f"scripts/campaign --seed {seed} --case " in violation


def test_with_no_tmpfs_a_limit_on_file_sizes_stands_in_for_a_full_disk():
    # This seed freezes the runner at a failure point, so that it still has rows to write.
    shape = Shape("bare", "sqlite", "sqlite", "sqlite", workers=1)
    with (
        closing(World(may_mount=False)) as world,
        closing(Case(world, shape, Random(6), None)) as case,
    ):
        case.set_up()
        faults.fill_disk(case, "target")
        assert case.next == RESUME
        case.conclude(case.spawn(case.next))
        assert case.outcomes == [("disk full (RLIMIT_FSIZE)", False)]
