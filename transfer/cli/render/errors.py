"""Errors and refusals, with their remedies."""

import re
from collections.abc import Mapping, Sequence

from transfer.cli.terminal import print_json, scrubbed, warn
from transfer.errors import TransferError
from transfer.reports.common import Report
from transfer.safety.reasons import Reason, Refused


def error(
    problem: TransferError, verb: str, job: str, words: Mapping[str, str], as_json: bool
) -> None:
    """`words` fills the gaps in a refusal's remedy."""
    if not isinstance(problem, Refused):
        warn(problem.message, "red")
        if problem.remedy:
            warn(problem.remedy)
        if as_json:
            print_json({"error": scrubbed(problem.message), "remedy": problem.remedy})
        return
    remedies = [
        _filled(problem.remedy_for(reason), {**words, "job": job}) for reason in problem.reasons
    ]
    verb = verb if problem.untouched or verb == "cut over" else "go on with"
    for reason in problem.reasons:
        warn(f'Cannot {verb} "{job}": {reason.summary}.  [{reason.code}]', "red")
        for line in reason.evidence:
            warn(f"  {line}")
    warn("Nothing was changed." if problem.untouched else "What was committed is kept.")
    for line in dict.fromkeys(line for remedy in remedies for line in remedy.splitlines()):
        warn(line)
    if as_json:
        reasons = [
            {
                "code": r.code,
                "table": r.table,
                "evidence": "\n".join((r.summary, *r.evidence)),
                "remedy": remedy,
            }
            for r, remedy in zip(problem.reasons, remedies, strict=True)
        ]
        print_json({"safe": False, "reasons": reasons})


def failures(
    reasons: Sequence[Reason], problems: Sequence[TransferError], words: Mapping[str, str]
) -> list[Report]:
    refusals = [
        {
            "code": r.code,
            "error": f"{r.summary} ({'; '.join(r.evidence)})",
            "remedy": _filled(r.remedy, words),
        }
        for r in reasons
    ]
    return [*refusals, *({"code": None, "error": p.message, "remedy": p.remedy} for p in problems)]


def _filled(remedy: str, words: Mapping[str, str]) -> str:
    return re.sub(r"\{(job|to|start)\}", lambda gap: words.get(gap[1], ""), remedy)
