"""MkDocs hooks that make the reference from the product: commands from the parser, parameters from their declarations,
the Python API from each package's `__all__`, and the papers from the docstrings. A page asks for such text with
`<!-- generated: NAME -->`."""

import argparse
import html
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import priorseg
from priorseg.cli import build_parser
from priorseg.methods import METHODS
from priorseg.parameters import Parameters
from priorseg.registration import RegistrationParameters
from priorseg.result import Failure, FailureCode
from priorseg.segments.segmentation import Segment
from priorseg.shape import TrainingParameters
from priorseg.validation import ValidationParameters

_PARTS = ["library", "fusion", "cohort", "validation", "shape", "atlas_em", "intensity", "intensity.lcg", "mrf"]
_PARTS += ["completion", "consensus", "filters", "registration", "evaluation", "assessment", "review", "io"]
_PACKAGES = ["priorseg", *(f"priorseg.{part}" for part in _PARTS)]
_PARTS_OF_A_RESULT = {"Failure": Failure, "FailureCode": FailureCode, "Segment": Segment}


def on_config(config: MkDocsConfig) -> None:
    pages = next(section["Python API"] for section in config.nav if "Python API" in section)
    pages += [{package: _page_of(package)} for package in _PACKAGES]


def on_files(files: Files, config: MkDocsConfig) -> None:
    homes: dict[int, str] = {}
    for package in _PACKAGES:
        files.append(File.generated(config, _page_of(package), content="\n\n".join(_api_page(package, homes))))


def on_page_markdown(markdown: str, **_context: Any) -> str:
    writers = {"commands": lambda: _commands(build_parser()), "parameters": _parameters, "packages": _packages}
    writers["papers"] = _papers
    return re.sub(r"<!-- generated: (\w+) -->", lambda match: "\n\n".join(writers[match[1]]()), markdown)


def _commands(parser: argparse.ArgumentParser, summary: str = "") -> Iterator[str]:
    """A section for each command under `parser`, which its parent describes by `summary`."""
    rows = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help or "" for choice in action._choices_actions}
            for name, command in sorted(action.choices.items()):
                yield from _commands(command, summaries.get(name, ""))
            return
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            rows.append(_option(action))
    yield f"## {parser.prog.removeprefix('priorseg ')}"
    yield _sentence(parser.description or summary)
    yield f"```text\n{parser.format_usage()}```"
    yield _table(["Argument", "Meaning"], rows)


def _option(action: argparse.Action) -> list[str]:
    names = action.option_strings or [str(action.metavar or action.dest)]
    meaning = _sentence((action.help or "").replace("%%", "%"))
    return ["<br>".join(f"`{name}`" for name in names), meaning + _choices(action.choices or ())]


def _parameters() -> Iterator[str]:
    titled = {method.title: method.parameters for method in METHODS.values()}
    titled |= {"Train a shape model": TrainingParameters, "Validate": ValidationParameters}
    titled |= {"Register": RegistrationParameters}
    for title, parameters in titled.items():
        yield f"## {title}"
        yield f"In Python, this is [`{parameters.__name__}`][{_definition(parameters)}]."
        yield _parameter_table(parameters)


def _parameter_table(parameters: type[Parameters]) -> str:
    rows = []
    for name, declaration in parameters.declarations().items():
        effect = _sentence(declaration.help) + _choices(declaration.choices)
        if declaration.limits is not None:
            low, high = declaration.limits
            effect += f" From {low:g} to {high:g}."
        default = f"{declaration.text(declaration.default)} {declaration.unit}".strip()
        rows.append([f"{declaration.label}<br>`{name}`", default or "none", effect])
    return _table(["Parameter", "Default", "Effect"], rows)


def _packages() -> Iterator[str]:
    for package in _PACKAGES:
        summary = (inspect.getdoc(import_module(package)) or "").partition("\n\n")[0].replace("\n", " ")
        yield f"- [`{package}`](api/{package}.md): {summary}"


def _api_page(package: str, homes: dict[int, str]) -> Iterator[str]:
    """A package's public names. `homes` has those of earlier pages, which are linked to instead of repeated."""
    module = import_module(package)
    yield f"# {package}"
    yield f"::: {package}\n    options: {{members: false, show_root_heading: false, show_root_toc_entry: false}}"
    public = {name: getattr(module, name) for name in module.__all__}
    public = {name: value for name, value in public.items() if inspect.isfunction(value) or inspect.isclass(value)}
    if package == "priorseg":
        public |= _PARTS_OF_A_RESULT
    elsewhere = [f"[`{name}`][{homes[id(value)]}]" for name, value in public.items() if id(value) in homes]
    if elsewhere:
        yield f"It also has {', '.join(elsewhere)}."
    for value in sorted(public.values(), key=inspect.isclass):
        if id(value) in homes:
            continue
        homes[id(value)] = _definition(value)
        if inspect.isclass(value) and issubclass(value, Parameters):
            yield f"::: {_definition(value)}\n    options: {{members: false}}"
            yield _parameter_table(value)
        else:
            yield f"::: {_definition(value)}"


def _papers() -> Iterator[str]:
    """Every entry of a References section in the core's docstrings, once, by first author."""
    entries = set()
    for path in Path(priorseg.__file__).parent.rglob("*.py"):
        for section in re.findall(r"^ *References\n *-+\n((?: *(?:- |  )\S.*\n)+)", path.read_text("utf-8"), re.M):
            entries.update(" ".join(entry.split()) for entry in re.split(r"^ *- ", section, flags=re.M)[1:])
    yield "\n".join("- " + re.sub(r"https://\S+", r"<\g<0>>", entry) for entry in sorted(entries))


def _page_of(package: str) -> str:
    return f"reference/api/{package}.md"


def _definition(value: Any) -> str:
    return f"{value.__module__}.{value.__name__}"


def _sentence(text: str) -> str:
    """Help text as Markdown, in which its own signs stay text outside code."""
    pieces = text.rstrip(".").split("`")
    pieces[::2] = [re.sub(r"([*_\[\]|])", r"\\\1", html.escape(piece, quote=False)) for piece in pieces[::2]]
    text = "`".join(pieces)
    return f"{text[0].upper()}{text[1:]}." if text else ""


def _choices(choices: Iterable[str]) -> str:
    names = ", ".join(f"`{choice}`" for choice in choices)
    return f" One of {names}." if names else ""


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows))
