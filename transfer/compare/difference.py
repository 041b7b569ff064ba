from collections.abc import Sequence
from dataclasses import dataclass

from transfer.errors import Exit, TransferError

EXAMPLES = 5


@dataclass(frozen=True)
class Difference:
    """How one table in the target differs from the source."""

    name: str
    missing: int = 0
    extra: int = 0
    different: int = 0
    """Rows whose key both sides have. In a table with no key they count as missing and extra."""
    examples: tuple[str, ...] = ()
    rejected: int = 0
    """Rows that are rightly in the rejects table instead. They are no difference."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.extra or self.different)

    def __str__(self) -> str:
        return f"{self.missing:,} missing, {self.extra:,} extra, {self.different:,} different"


def example(names: Sequence[str], lacking: int, spare: int, key: Sequence[str]) -> str:
    """One key that differs, given how many rows under it the target lacks and has too many."""
    what = "missing" if not spare else "extra" if not lacking else "different"
    return f"{what}: " + ", ".join(f"{n} = {v}" for n, v in zip(names, key, strict=True))


class Differs(TransferError):
    exit_code = Exit.DIFFERENT

    def __init__(self, job: str, differences: Sequence[Difference]) -> None:
        lines = "".join(f"\n  {each.name}: {each}" for each in differences if each)
        super().__init__(
            f"The target differs from the source in ways that the feed did not show:{lines}",
            f"The feed is kept. To write the differences:  transfer verify {job} --repair",
        )


class StillDiffers(TransferError):
    exit_code = Exit.DIFFERENT

    def __init__(self, differences: Sequence[Difference]) -> None:
        summary = (
            "The repair was written, but the target does not hold the rows as they were given:"
        )
        counts = [f"  {each.name}: {each}" for each in differences]
        super().__init__(
            "\n".join([summary, *counts]),
            "The target changes these rows itself, by a column's type, a generated column or a"
            " trigger. Alter that there, and repair again.",
        )
        # Keys are for the terminal alone.
        keys = (f"\n  {each.name}, {shown}" for each in differences for shown in each.examples)
        self.message += "".join(keys)
