"""Every case with its protocol, for the tests that hold for all of them."""

import pytest

from tests.decoding import anthropic_cases, chat_cases, gemini_cases, responses_cases

_MODULES = {"chat": chat_cases, "responses": responses_cases, "anthropic": anthropic_cases, "gemini": gemini_cases}
CASES = [(protocol, case) for protocol, module in _MODULES.items() for case in module.CASES]

each_case = pytest.mark.parametrize(("protocol", "case"), CASES, ids=[f"{p}: {case.name}" for p, case in CASES])
