"""Pages for people to read. The HTML ones are self-contained, and run no script."""

import functools
from typing import TYPE_CHECKING, Any

from pipeline.accounting.epsilon_text import epsilon_text
from pipeline.messages import visible

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.reports"),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: type(value)(visible(value)) if isinstance(value, str) else value,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"epsilon": epsilon_text, "share": "{:.1%}".format, "count_of": "{:,}".format}
    return templates
