"""Describes the served models, in bodies that each vendor's SDK can read."""

from pipeline.jsontext import Object


def model_entry(name: str) -> Object:
    return {
        "id": name,
        "name": f"models/{name}",
        "display_name": name,
        "displayName": name,
        "object": "model",
        "type": "model",
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "pipeline",
    }


def model_list(names: list[str]) -> Object:
    entries = [model_entry(name) for name in names]
    return {
        "object": "list",
        "data": entries,
        "models": entries,
        "has_more": False,
        "first_id": names[0],
        "last_id": names[-1],
    }
