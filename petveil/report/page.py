"""Self-contained HTML pages, with their figures inside them."""

import base64
import io
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2

from petveil.report.headline import is_measured, shows_link

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


def render_page(template: str, date: str | None = None, /, **context: Any) -> str:
    """Fill a template from `templates/`. Every value is escaped. `date` is in ISO 8601, and by default today's."""
    date = date or datetime.now(UTC).date().isoformat()
    return _environment().get_template(template).render(version=version("petveil"), date=date, **context)


def new_figure(columns: int = 1, rows: int = 1, *, height: float = 3.2, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, and its panels row by row."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for panel in panels:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e8e8e8")
        panel.set_axisbelow(True)
    return figure, panels


def embed(figure: Figure) -> str:
    """The figure as the `src` of an image."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return data_url(drawing.getvalue(), "image/svg+xml")


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def percent(share: float | None) -> str:
    """Rounded, but never to a 0% or 100% that is not so."""
    if share is None:
        return "–"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}".replace(".0%", "%") if share < 0.1 or share > 0.99 else f"{share:.0%}"


def count_of(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("petveil.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "count_of": count_of}
    environment.tests |= {"measured": is_measured, "linking": shows_link}
    return environment
