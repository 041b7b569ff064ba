from contextlib import ExitStack, closing

import pytest

from tests.links.pooler import Pooler
from tests.links.relay import Relay


@pytest.fixture
def relay_to():
    with ExitStack() as opened:
        yield lambda url: opened.enter_context(closing(Relay(getattr(url, "url", url))))


@pytest.fixture
def pooler(postgres_server):
    with ExitStack() as opened:
        yield lambda *settings: opened.enter_context(closing(Pooler(postgres_server, *settings)))
