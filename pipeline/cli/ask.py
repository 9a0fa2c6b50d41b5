"""`pipeline ask`"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import typer
from msgspec.structs import replace

import pipeline
from pipeline.cli.options import AsJson, run
from pipeline.config import Config
from pipeline.config_file import children_of, load_config
from pipeline.errors import ConfigError


def ask(
    prompt: Annotated[str, typer.Argument(help="What to ask, or - to read it from standard input.")],
    config: Annotated[str, typer.Option("--config", metavar="FILE", help="A TOML config that declares models.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="Needed if the config declares several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a configured model, and stream its answer."""
    from pipeline.cli.view import View, print_json, watch

    settings = load_config(config)
    name = _choose(settings, model, config)
    if prompt == "-":
        limit = settings.limits.request_bytes
        if len(data := sys.stdin.buffer.read(limit + 1)) > limit:
            raise ConfigError(f"the prompt is longer than {limit} bytes (limits.request_bytes)")
        prompt = data.decode("utf-8-sig", "replace")
    if not prompt.strip():
        raise ConfigError("the prompt is empty")
    opening = _answer(_narrowed(settings, name), name, prompt)
    run(print_json(opening) if as_json else watch(opening, View(text_only=True)))


def _choose(config: Config, name: str | None, path: str) -> str:
    if not config.models:
        raise ConfigError(f"{path}: declares no model; add a [models.NAME] table")
    if name is None and len(config.models) == 1:
        return next(iter(config.models))
    if name is None or name not in config.models:
        raise ConfigError(f"must be one of the models in {path}: {', '.join(config.models)}", "--model")
    return name


def _narrowed(config: Config, name: str) -> Config:
    """Only that model and those under it, so that the others' keys need not be set."""
    needed = [name]
    for each in needed:
        needed.extend(child for child in children_of(config.models[each]) if child not in needed)
    return replace(config, models={each: config.models[each] for each in needed})


@asynccontextmanager
async def _answer(config: Config, name: str, prompt: str) -> AsyncIterator[pipeline.Stream]:
    model = pipeline.load_models(config)[name]
    async with model, model.stream(pipeline.Request.from_prompt(prompt)) as stream:
        yield stream
