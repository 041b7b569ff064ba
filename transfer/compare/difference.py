from collections.abc import Sequence
from dataclasses import dataclass

from transfer.errors import Exit, TransferError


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


class Differs(TransferError):
    exit_code = Exit.DIFFERENT

    def __init__(self, job: str, differences: Sequence[Difference]) -> None:
        lines = "".join(f"\n  {each.name}: {each}" for each in differences if each)
        super().__init__(
            f"The target differs from the source in ways that the feed did not show:{lines}",
            f"The feed is kept. To write the differences:  transfer verify {job} --repair",
        )
