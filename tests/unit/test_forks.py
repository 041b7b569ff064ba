from tests.support.command import _forks


def test_commands_are_forked_from_a_warm_process():
    """The fork server says nothing when it cannot import what it is told to preload."""
    check = "import sys; sys.exit('tests.support.warm' not in sys.modules)"
    child = _forks.Process(target=exec, args=[check])
    child.start()
    child.join()
    assert child.exitcode == 0
