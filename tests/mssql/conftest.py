from contextlib import ExitStack

import pytest

from tests.mssql.mirror import Mirror


@pytest.fixture
def mirror(mssql, tmp_path):
    """Makes one, of `mssql`."""
    with ExitStack() as cleanup:

        def make(**options):
            made = Mirror(mssql, tmp_path, **options)
            cleanup.callback(made.feed.close)
            return made

        yield make
