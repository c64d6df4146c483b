"""Self-contained HTML pages, in which users' text stays text."""

import base64
import hashlib
from importlib.resources import files
from typing import Any


def render_page(name: str, **context: Any) -> str:
    """Fill the template NAME.html, with NAME.css and NAME.js inside it. `name` is relative to the package.

    Values are escaped. The page's policy also lets only its own script run, and lets it fetch nothing.
    """
    import jinja2

    def read(path: str) -> str:
        return files("parlai_nrq").joinpath(path).read_text(encoding="utf-8")

    script = read(f"{name}.js")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    return environment.get_template(f"{name}.html").render(
        style=read("pages/base.css") + read(f"{name}.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
