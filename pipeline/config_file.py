"""Reads a TOML config, and says exactly what is wrong with a bad one."""

import graphlib
import os
from collections.abc import Collection
from typing import Any, Literal, TypeVar, get_origin

import msgspec

from pipeline.config import (
    Config,
    EndpointSettings,
    HedgeSettings,
    MixtureSettings,
    ModelSettings,
    RetrySettings,
    RouterSettings,
    Section,
    check_setting,
)
from pipeline.errors import ConfigError
from pipeline.jsontext import Object

S = TypeVar("S", bound=Section)

_MODEL_TYPES: dict[str, type[ModelSettings]] = {
    "endpoint": EndpointSettings,
    "retry": RetrySettings,
    "router": RouterSettings,
    "hedge": HedgeSettings,
    "mixture": MixtureSettings,
}


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read a config file. Keys that it leaves out keep their defaults.

    Raises ConfigError, naming the file, the key and what is allowed.
    """
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            return _config(tomllib.loads(file.read()))
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None
    except ConfigError as error:
        error.args = (f"{path}: {error}",)
        raise


def _config(document: Object) -> Config:
    sections = {field.name: field.type for field in msgspec.structs.fields(Config)}
    tables = _known_keys(document, sections, "")
    declared = _table(tables.pop("models", {}), "models")
    models = {name: _model(table, f"models.{name}") for name, table in declared.items()}
    build_order(models)
    return Config(**{name: _section(sections[name], table, name) for name, table in tables.items()}, models=models)


def _table(value: Any, where: str) -> Object:
    if not isinstance(value, dict):
        raise ConfigError(f"must be a table, written [{where}]", where)
    return value


def _known_keys(table: Object, allowed: Collection[str], prefix: str) -> Object:
    known: Object = {}
    for key, value in table.items():
        if key.lower() not in allowed:
            raise ConfigError(f"unknown key; allowed: {', '.join(allowed)}", prefix + key)
        if key.lower() in known:
            raise ConfigError("is given twice, in different letter cases", prefix + key)
        known[key.lower()] = value
    return known


def _section(kind: type[S], table: Any, where: str, also: Collection[str] = ()) -> S:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    given = _known_keys(_table(table, where), [*also, *fields], f"{where}.")
    values = {}
    for name, field in fields.items():
        if name in given:
            value = given[name]
            if isinstance(value, str) and (get_origin(field.type) is Literal or name == "protocol"):
                value = value.lower()
            check_setting(f"{where}.{name}", value, field.type)
            values[name] = msgspec.convert(value, field.type)
        elif field.required:
            raise ConfigError("is required", f"{where}.{name}")
    return kind(**values)


def _model(table: Any, where: str) -> ModelSettings:
    named = next((value for key, value in _table(table, where).items() if key.lower() == "type"), "endpoint")
    kind = _MODEL_TYPES.get(str(named).lower())
    if kind is None:
        raise ConfigError(f"must be one of {', '.join(_MODEL_TYPES)}", f"{where}.type")
    settings: ModelSettings = _section(kind, table, where, also=["type"])
    return settings


def children_of(settings: ModelSettings) -> list[str]:
    match settings:
        case RetrySettings():
            return [settings.model]
        case RouterSettings() | HedgeSettings():
            return list(settings.models)
        case MixtureSettings():
            return [*settings.references, settings.aggregator]
    return []


def build_order(models: dict[str, ModelSettings]) -> list[str]:
    """The declared names, children first. Raises ConfigError on an unknown name or a cycle."""
    graph = {name: children_of(settings) for name, settings in models.items()}
    for name, children in graph.items():
        for child in children:
            if child not in models:
                raise ConfigError(f"names the unknown model {child!r}; declared: {', '.join(models)}", f"models.{name}")
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise ConfigError(f"is part of a cycle: {' -> '.join(cycle)}", f"models.{cycle[0]}") from None
