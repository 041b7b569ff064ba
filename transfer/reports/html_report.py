"""The statistics as one page of HTML that loads nothing else."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from trackingdb.database import now
from transfer.reports import formatting, summary
from transfer.reports.chart import chart
from transfer.reports.common import Report, timestamp
from transfer.reports.repairs import describe_repair
from transfer.reports.run_details import RunDetails


def html_report(report: Report, run: RunDetails) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": lambda number: "" if number is None else f"{number:,.0f}",
        "size": lambda size: decimal(size) if size else "",
        "date_time": lambda at: formatting.date_time(at or ""),
        "short": formatting.short,
        "duration": formatting.duration,
        "describe_repair": describe_repair,
    }
    return templates.get_template("page.html").render(
        report=report,
        total=report["total"],
        chart=chart(run),
        headline=summary.headline(report),
        cautions=summary.cautions(report),
        checks=summary.checks(report),
        updates_count_twice=summary.UPDATES_COUNT_TWICE,
        made_at=timestamp(now()),
        version=version("bulk-transfer"),
    )
