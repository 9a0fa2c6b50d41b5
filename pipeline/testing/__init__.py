"""Test code that calls models, with no key and no network."""

from pipeline.testing.reply import ReceivedRequest, Reply
from pipeline.testing.upstream import ScriptedUpstream

__all__ = ["ReceivedRequest", "Reply", "ScriptedUpstream"]
