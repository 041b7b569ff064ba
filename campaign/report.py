"""The counts, and their tables."""

from collections import Counter

_OUTCOMES = ("Exact", "Refused, then exact", "Violation")


class Report:
    def __init__(self):
        self.kinds, self.jobs, self.pairs, self.refusals = (Counter() for _ in range(4))
        self.cases, self.violations = 0, []

    @property
    def faults(self):
        return self.kinds.total()

    def add_case(self, case):
        shape = case.shape
        ended = [(kind, _OUTCOMES[refused]) for kind, refused in case.outcomes]
        for kind, outcome in ended + [(kind, "Violation") for kind, _ in case.unsettled.values()]:
            self.kinds[kind, outcome] += 1
            self.jobs[shape.job, outcome] += 1
            self.pairs[f"{shape.source} to {shape.target}", outcome] += 1
        self.refusals.update(case.refusals)
        self.cases += 1

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def markdown(self):
        refusals = ", ".join(f"`{code}` {n}" for code, n in self.refusals.most_common())
        parts = [
            _table("Fault", self.kinds),
            _table("Job", self.jobs),
            _table("Engines", self.pairs),
            f"Refusals: {refusals or 'none'}.",
            f"{self.faults:,} faults in {self.cases} cases; {len(self.violations)} violations.",
        ]
        return "\n\n".join(parts)


def _table(title, counts):
    names = sorted({name for name, _ in counts}, key=str.lower)
    rows = {name: [counts[name, outcome] for outcome in _OUTCOMES] for name in names}
    rows["**All**"] = [sum(row[n] for row in rows.values()) for n in range(len(_OUTCOMES))]
    lines = [f"| {title} | Struck | {' | '.join(_OUTCOMES)} |", "|---|--:|--:|--:|--:|"]
    for name, row in rows.items():
        lines.append(f"| {name} | {' | '.join(f'{n:,}' for n in (sum(row), *row))} |")
    return "\n".join(lines)
