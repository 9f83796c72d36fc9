"""The frame of every report: one HTML file that needs no network."""

import base64
import functools
import io
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from gpcontrol import layout


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("gpcontrol.report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)


def page(title: str, sections: Iterable[Markup]) -> str:
    return _environment().get_template("page.html.j2").render(title=title, sections=sections)


def section(heading: str, *parts: Markup | str) -> Markup:
    """A heading and its parts. Plain text becomes an escaped paragraph."""
    body = Markup("\n").join(part if isinstance(part, Markup) else Markup("<p>{}</p>").format(part) for part in parts)
    return Markup("<section><h2>{}</h2>\n{}</section>").format(heading, body)


def banner(standing: layout.Standing, *paragraphs: str) -> Markup:
    """The verdict at the top."""
    return Markup(layout.Banner(standing, paragraphs).html())


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    return Markup(layout.Table(columns, [[str(cell) for cell in row] for row in rows]).html())


def picture(figure: Figure, caption: str) -> Markup:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return Markup(
        '<figure><img alt="{0}" src="data:image/png;base64,{1}"><figcaption>{0}</figcaption></figure>'
    ).format(caption, base64.b64encode(image.getvalue()).decode())
