"""What several commands share: their options, and the event loop."""

from collections.abc import Coroutine
from typing import Annotated, Any

import typer

from pipeline.config import DEFAULT_CONFIG, Config
from pipeline.config_file import load_config
from pipeline.errors import ConfigError
from pipeline.protocols import PROTOCOLS, protocol_named

_NAMES = ", ".join(protocol.name for protocol in PROTOCOLS)


def _protocol(name: str) -> str:
    try:
        return protocol_named(name).name
    except ConfigError as error:
        raise typer.BadParameter(error.message) from None


File = Annotated[
    str | None,
    typer.Argument(metavar="FILE|-", help="A response body, or the output of `curl -i`. By default, standard input."),
]
From = Annotated[
    str | None,
    typer.Option("--from", parser=_protocol, metavar="PROTOCOL", help=f"{_NAMES}. By default, told from the input."),
]
To = Annotated[str, typer.Option("--to", parser=_protocol, metavar="PROTOCOL", help=f"{_NAMES}.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object at the end.")]
ConfigFile = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A TOML config.")]


def config_from(path: str | None) -> Config:
    return DEFAULT_CONFIG if path is None else load_config(path)


def run(work: Coroutine[Any, Any, object]) -> None:
    """Run a command's work on uvloop. If it returns False, the exit status is 1."""
    import uvloop

    if uvloop.run(work) is False:
        raise typer.Exit(1)
