"""The frame of every report: one HTML file that needs no network."""

import base64
import functools
import io
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure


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


def banner(kind: str, *paragraphs: str) -> Markup:
    """The verdict at the top. `kind` is "good", "doubt" or "bad"."""
    body = Markup("\n").join(Markup("<p>{}</p>").format(text) for text in paragraphs)
    return Markup('<div class="banner {}">{}</div>').format(kind, body)


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    def line(cell: str, values: Sequence[Any]) -> Markup:
        return Markup("<tr>{}</tr>").format(Markup().join(Markup("<{0}>{1}</{0}>").format(cell, v) for v in values))

    body = Markup("\n").join(line("td", row) for row in rows)
    return Markup('<div class="scroll"><table>{}\n{}</table></div>').format(line("th", columns), body)


def picture(figure: Figure, caption: str) -> Markup:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return Markup(
        '<figure><img alt="{0}" src="data:image/png;base64,{1}"><figcaption>{0}</figcaption></figure>'
    ).format(caption, base64.b64encode(image.getvalue()).decode())
