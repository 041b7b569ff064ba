"""The statistics as one page of HTML that needs nothing else."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from trackingdb.database import now
from transfer.reports import figures, outcome
from transfer.reports.chart import chart
from transfer.reports.course import Course
from transfer.reports.words import Report, stamp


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
        "moment": lambda at: figures.moment(at or ""),
        "short": figures.short,
        "span": figures.span,
    }
    return templates.get_template("page.html").render(
        report=report,
        total=report["total"],
        chart=chart(course),
        headline=outcome.headline(report),
        cautions=outcome.cautions(report),
        checks=[outcome.count_words(report), outcome.comparison_words(report)],
        made_at=stamp(now()),
        version=version("bulk-transfer"),
    )
