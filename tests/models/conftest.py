import asyncio
import gc
import os

import pytest


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def nothing_left():
    """Fails a test that leaves a task, an exception that nobody saw or an unclosed session."""
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context))
    yield
    gc.collect(1)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert complaints == []
