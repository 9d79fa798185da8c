"""Users' text, for people to read."""

import re
from collections.abc import Sequence
from pathlib import Path

# Control characters can redraw a terminal, and the marks of direction can reorder a line.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def markdown_text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$!])", r"\\\1", printable(" ".join(str(value).split())))


def markdown_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"


def render(package: str | None, template: str, **context: object) -> str:
    """A template of that package. Only HTML is escaped by itself; Markdown and Python need their filters."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(str(package), "templates"),
        autoescape=template.endswith(".html.jinja"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(repr=ascii, fenced=markdown_block, text=markdown_text, relative=relative)
    return printable(environment.get_template(template).render(**context))


def relative(reference: str) -> str:
    """A file or a subject as seen from the working folder, so that it holds in another checkout."""
    path = Path(reference)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else reference


def some_of(names: Sequence[str], most: int = 24) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
