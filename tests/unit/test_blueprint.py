"""The digests were computed by release 0.1.0, whose ledgers hold them."""

from transfer.model.blueprint import blueprint
from transfer.model.structure import (
    Check,
    Clock,
    Comment,
    Comparison,
    Counter,
    Default,
    ForeignKey,
    Index,
    Structure,
)

EVERY_PART = Structure(
    indexes=(
        Index("by_name", ("a", "it's"), unique=True, descending=("a",)),
        Index("x", (), plain=False, native="(lower(a))"),
    ),
    foreign_keys=(ForeignKey("up", ("a",), "s", "parent", ("id",), on_delete="CASCADE"),),
    checks=(Check("positive", ("a",), "a > 0", (Comparison("a", ">", "0"),)),),
    defaults=(Default("a", constant="é"), Default("b", clock=Clock.UTC_NOW)),
    counters=(Counter("a", 7),),
    comments=(Comment(None, "two\nlines"),),
    left_behind=("trigger audit",),
)


def test_the_digest_of_a_structure_is_the_one_that_ledgers_hold():
    assert (
        blueprint(EVERY_PART) == "39ea8014ade857ec1007b910e26a2af730181af78b47139958ec4acde12b94a7"
    )
    assert (
        blueprint(Structure()) == "5360fbfc484d03c708a53eb4334d51d19b4a4c4a87f4383f467a23a39e60bc8e"
    )
