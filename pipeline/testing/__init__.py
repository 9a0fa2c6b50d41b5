"""Test code that calls models, with no key and no network."""

from pipeline.testing.fake_model import FakeModel
from pipeline.testing.reply import ReceivedRequest, Reply
from pipeline.testing.upstream import ScriptedUpstream

__all__ = ["FakeModel", "ReceivedRequest", "Reply", "ScriptedUpstream"]
