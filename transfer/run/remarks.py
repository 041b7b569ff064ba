"""What is not in the target as a user would assume, in words."""

from transfer.model.plan import TablePlan
from transfer.model.types import Kind
from transfer.run.naming import snake


def notes(plan: TablePlan, asked_for: set[str]) -> list[str]:
    """A name is remarked on unless the job `asked_for` it or only its style has changed."""

    def surprising(ours: str, theirs: str) -> bool:
        return theirs not in asked_for and theirs.lower() not in (ours.lower(), snake(ours))

    found = []
    if surprising(plan.source.name.name, plan.target.name.name):
        found.append(f"is named {plan.target.name} in the target")
    for ours, theirs in zip(plan.fit.shaped.columns, plan.target.columns, strict=True):
        if surprising(ours.name, theirs.name):
            found.append(f'column "{ours.name}" is named "{theirs.name}" in the target')
        padded = ours.type.kind is Kind.OTHER and ours.declared.lower().startswith(
            ("char", "nchar")
        )
        if theirs.type.kind is Kind.TEXT and ours.type.kind is not Kind.TEXT and not padded:
            found.append(f'column "{ours.name}" ({ours.declared or "no type"}) arrives as text')
    return found + [f"could not be given its {part}" for part in plan.declined]


def retyped(plan: TablePlan) -> list[tuple[str, str, str]]:
    """Each column whose type in the target is not the obvious one: its name, and both types."""
    return [
        (theirs.name, ours.declared or "no type", theirs.declared)
        for ours, theirs in zip(plan.fit.shaped.columns, plan.target.columns, strict=True)
        if ours.expression or ours.type.kind != theirs.type.kind
    ]
