import os

import pytest


@pytest.fixture
def live_url():
    """A real server that speaks Chat, Responses and Messages, with no `/v1` and no slash at the end."""
    url = os.environ.get("PIPELINE_LIVE_URL", "").strip()
    if not url:
        pytest.skip("no live server is named: set PIPELINE_LIVE_URL")
    return url.rstrip("/").removesuffix("/v1")


@pytest.fixture
def live_model():
    return os.environ.get("PIPELINE_LIVE_MODEL") or "smol"
