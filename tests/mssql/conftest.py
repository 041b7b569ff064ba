from contextlib import ExitStack

import pytest

from tests.engines.mssql import microsofts_driver
from tests.mssql.mirror import Mirror


@pytest.fixture(params=["mssql-python", "pyodbc with Driver 18", "pyodbc with FreeTDS"])
def through(request):
    """Gives a database's URL for one driver."""
    if request.param == "mssql-python":
        return lambda database: database.url
    driver = "FreeTDS" if "FreeTDS" in request.param else microsofts_driver()
    return lambda database: database.url_with(driver=driver)


@pytest.fixture
def mirror(mssql, tmp_path):
    """Makes one, of `mssql`."""
    with ExitStack() as cleanup:

        def make(**options):
            made = Mirror(mssql, tmp_path, **options)
            cleanup.callback(made.feed.close)
            return made

        yield make
