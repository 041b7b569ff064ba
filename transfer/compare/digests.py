"""The scratch database in which rows are matched, and the SQL that reduces them to digests."""

from transfer.engines import embedded
from transfer.engines.embedded import INCOMING
from transfer.engines.protocols import Options
from transfer.model.plan import TablePlan

WHAT = "the scratch space for comparing"


def open_scratch(options: Options) -> embedded.Database:
    spill, limit = str(options.scratch / "compare"), f"{options.budget.comparing}B"
    return embedded.open_database(":memory:", False, temp_directory=spill, memory_limit=limit)


class Layout:
    """The SQL for one table's digests and identities."""

    def __init__(self, plan: TablePlan) -> None:
        columns = [(f"c{index}", column) for index, column in enumerate(plan.written.columns)]
        names = [column.name for column in plan.target.columns]
        self.key = [names.index(name) for name in plan.target.key]
        self.and_key = "".join(f", c{index}" for index in self.key)
        self.digest = f"md5_number({embedded.exact_bytes(columns)})"
        key_bytes = embedded.exact_bytes(columns[index] for index in self.key)
        self.stored_id = key_bytes if self.key else "digest"
        self.incoming_id = key_bytes if self.key else self.digest

    def digests(self, chunk: int) -> str:
        return f"SELECT {chunk} AS chunk, {self.digest} AS digest{self.and_key} FROM {INCOMING}"
