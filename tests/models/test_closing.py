import asyncio

import pytest

import pipeline
from pipeline.testing import FakeModel


async def test_closing_a_stream_that_another_task_is_entering_gives_up_the_call():
    stream = FakeModel([600, "late"]).stream(pipeline.Request.from_prompt("Hi"))
    before = asyncio.all_tasks()
    entering = asyncio.create_task(stream.__aenter__())
    await asyncio.sleep(0.01)
    await stream.aclose()
    assert asyncio.all_tasks() == before
    with pytest.raises(pipeline.StreamError, match="closed before its end") as raised:
        await entering
    assert [attempt.outcome for attempt in raised.value.attempts] == ["cancelled"]
