"""What the statistics come to, in sentences. Each has a tone: good, bad, warn or plain."""

from trackingdb.states import State
from transfer.reports.common import Report, failed_before_work
from transfer.reports.formatting import count, moment, span
from transfer.reports.verification import KINDS

ResumePlan = tuple[str, str]
NO_LOCK = "Read with no-lock: the target may not match the source as it was at any one moment."


def headline(report: Report) -> ResumePlan:
    state, feed = report["state"], report["feed"]
    comparison = report["verification"]["comparison"]
    if report["refusal"]:
        return "bad", "Refused, and waiting for a person"
    if failed_before_work(report):
        return "bad", "Failed to run"
    if state in (State.FAILED, State.CRASHED):
        return "bad", f"{state.title()} in {report['phase']}"
    if state in (State.COMPLETED, State.FOLLOWING):
        cut_over = feed and feed["cut_over_at"]
        title = "Cut over" if cut_over else state.title()
        if comparison and comparison["result"] == "different":
            if comparison["changed_since"]:
                return "warn", f"{title}; not compared since differences were found"
            return "bad", f"{title}, but the target differs from the source"
        if aside := report["total"]["rejected"]:
            return "warn", f"{title}, with {count(aside)} set aside"
        return "warn" if report["locking"] == "no-lock" or _refused_last(report) else "good", title
    if state in (State.RUNNING, State.PAUSED, State.STOPPED):
        return "warn", f"{state.title()} in {report['phase']}"
    return "plain", "Created, and not yet run" if state == State.CREATED else state.title()


def _refused_last(report: Report) -> bool:
    refusals, attempt = report["refusals"], report["attempt"]
    ended = attempt.get("ended_at")
    return bool(refusals and ended and refusals[-1]["at"] > ended)


def cautions(report: Report) -> list[ResumePlan]:
    """What a reader must know besides the headline and the checks."""
    state, total, feed, found = report["state"], report["total"], report["feed"], []
    if report["refusal"]:
        found.append(("bad", report["refusal"]))
    elif _refused_last(report):
        found.append(("warn", "The latest command was refused; the evidence is under Refusals."))
    if state == State.FAILED and not report["refusal"]:
        found.append(("bad", report["attempt"]["error"] or report["why"]))
    if state == State.PARKED:
        found.append(("warn", f"Parked: {report['why']}. Retries: {report['parking']['retries']}."))
    if left := sum(t["chunks"] < t["chunks_planned"] for t in total["tables"]):
        found.append(("warn", f"Tables not fully loaded: {left:,} of {len(total['tables']):,}."))
    if report["locking"] == "no-lock":
        found.append(("warn", NO_LOCK))
    if total["rejected"]:
        words = f"{count(total['rejected'])} set aside, in the target's _transfer_rejects."
        found.append(("warn", words))
    if total["replaced"]:
        found.append(
            ("warn", f"Values that did not fit, and were replaced: {total['replaced']:,}.")
        )
    if feed and feed["cut_over_at"]:
        found.append(("good", f"Cut over at {moment(feed['cut_over_at'])}; the feed is released."))
    elif feed and feed["lag_seconds"] is not None:
        words = f"The target holds the source as of {moment(feed['as_of'])}"
        found.append(("plain", f"{words}, a lag of {span(feed['lag_seconds'])}."))
    return found


def count_words(report: Report) -> ResumePlan:
    if not (counts := report["verification"]["counts"]):
        return "plain", "Row counts have not been checked: the run has not finished a verify phase."
    tone, verb = ("good", "matched") if counts["passed"] else ("bad", "did not match")
    return tone, f"The target's row counts {verb} what was committed, at {moment(counts['at'])}."


def comparison_words(report: Report) -> ResumePlan:
    if not (made := report["verification"]["comparison"]):
        return "plain", "No full comparison of the target with the source has been made."
    opening = f"Every row was compared by {made['by']} at {moment(made['at'])}"
    found = ", ".join(f"{sum(t[kind] for t in made['tables']):,} {kind}" for kind in KINDS)
    tone, result = {
        "equal": ("good", "the target equalled the source"),
        "repaired": ("good", f"{found}, all repaired"),
        "different": ("bad", found),
    }[made["result"]]
    if made["changed_since"]:
        since = "Rows have been written since, and not compared in full again."
        return "warn" if tone == "bad" else "plain", f"{opening}: {result}. {since}"
    return tone, f"{opening}: {result}."
