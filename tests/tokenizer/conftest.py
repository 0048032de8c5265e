import pytest

from tests.support.tokenizers import no_takeover


@pytest.fixture(autouse=True)
def fast_engines_do_their_own_work(request):
    """No test here may pass only because the tokenizer stood in for a broken engine."""
    if "breaks_an_engine" in request.fixturenames:
        yield
        return
    with no_takeover():
        yield


@pytest.fixture
def breaks_an_engine():
    """Marks a test that wants the tokenizer to take over."""
