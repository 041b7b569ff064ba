from contextlib import ExitStack, closing

import pytest

from tests.links.relay import Relay


@pytest.fixture
def relay_to():
    with ExitStack() as opened:
        yield lambda url: opened.enter_context(closing(Relay(getattr(url, "url", url))))
