"""The statistics as one page of HTML that needs nothing else."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from trackingdb.database import now
from transfer.reports import formatting, summary
from transfer.reports.chart import chart
from transfer.reports.common import Report, stamp
from transfer.reports.run_details import Course


def page(report: Report, course: Course) -> str:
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
        "moment": lambda at: formatting.moment(at or ""),
        "short": formatting.short,
        "span": formatting.span,
    }
    return templates.get_template("page.html").render(
        report=report,
        total=report["total"],
        chart=chart(course),
        headline=summary.headline(report),
        cautions=summary.cautions(report),
        checks=[summary.count_words(report), summary.comparison_words(report)],
        made_at=stamp(now()),
        version=version("bulk-transfer"),
    )
