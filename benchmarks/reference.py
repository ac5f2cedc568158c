"""Generate docs/reference.md from the docstrings of `venule`: `python -m benchmarks.reference [--update-docs]`."""

import inspect
import re
import textwrap
from annotationlib import Format
from functools import cached_property

import venule
from benchmarks.docs_tables import DOCS_DIRECTORY, is_updating_docs

REFERENCE_PATH = DOCS_DIRECTORY / "reference.md"
INTRODUCTION = """# Python reference

Every public name of `venule`. [Python](python.md) has examples. Arrays are RGB and indexed (row, column), points are
(x, y) in pixels, and masks are boolean. `python -m benchmarks.reference --update-docs` generates this page from the
docstrings."""
SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
SECTION_ENTRY = re.compile(r"^(\S+): ", re.MULTILINE)
INTERNAL_MEMBER = re.compile(r"from_\w+|with_\w+|encode_files|collect_reasons|sample_strengths|prevents_measurement")
"""Members that only Venule's own packages use. Documenting them would make them part of the stable API."""
MAX_SIGNATURE_WIDTH = 100


class Placeholder:
    """Replaces a default value that is a function, whose `repr` may have a memory address."""

    def __repr__(self):
        return "..."


def get_docstring(value):
    return inspect.getdoc(value) or ""


def format_docstring(docstring):
    """Convert a Google-style docstring to Markdown, in which each section of named entries is a list."""
    description, *sections = SECTION_HEADING.split(docstring)
    blocks = [description.strip()]
    for heading, indented_body in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented_body).strip()
        if heading in ("Returns", "Yields"):
            blocks.append(f"{heading}: {body}")
        else:
            entries = SECTION_ENTRY.sub(r"- `\1`: ", body)
            blocks += ["Parameters:" if heading == "Args" else f"{heading}:", entries]
    return "\n\n".join(blocks)


def format_signature(function, name):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(default=Placeholder()) if inspect.isroutine(parameter.default) else parameter
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = signature.replace(parameters=parameters).format(
        max_width=MAX_SIGNATURE_WIDTH - len(name), quote_annotation_strings=False
    )
    return f"```python\n{name}{text}\n```"


def format_function(function, name, level):
    docstring = format_docstring(get_docstring(function))
    return f"{'#' * level} `{name}`\n\n{format_signature(function, name)}\n\n{docstring}"


def format_class(cls, name):
    """Format a class with its public properties and methods, including those that it inherits within Venule."""
    properties, methods = [], []
    for member_name, member in inspect.getmembers(cls):
        if member_name.startswith("_") or INTERNAL_MEMBER.fullmatch(member_name):
            continue
        if isinstance(member, property | cached_property):
            properties.append(f"- `{member_name}`: {' '.join(get_docstring(member).split())}")
        elif inspect.isroutine(member) and getattr(member, "__module__", "").startswith("venule."):
            methods.append(format_function(member, f"{name}.{member_name}", level=4))
    blocks = [f"### `{name}`", format_docstring(get_docstring(cls))]
    if issubclass(cls, Exception):
        blocks.append(f"A subclass of `{cls.__base__.__name__}`.")
    if properties:
        blocks += ["Properties:", "\n".join(properties)]
    return "\n\n".join(blocks + methods)


def generate_reference():
    exports = {name: getattr(venule, name) for name in dir(venule) if not name.startswith("_")}
    functions = [format_function(value, name, level=3) for name, value in exports.items() if inspect.isfunction(value)]
    classes = [format_class(value, name) for name, value in exports.items() if inspect.isclass(value)]
    return "\n\n".join([INTRODUCTION, "## Functions", *functions, "## Classes", *classes]) + "\n"


if __name__ == "__main__":
    if is_updating_docs():
        REFERENCE_PATH.write_text(generate_reference(), "utf-8")
    else:
        print(generate_reference(), end="")
