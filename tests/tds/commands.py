"""Statements that are recognised by a pattern, because sqlglot does not parse them."""

import re

COMMANDS = []


def command(pattern, batch_only=False):
    """The function is given the session and the groups. A `batch_only` one would not outlast an RPC."""

    def register(function):
        COMMANDS.append((re.compile(pattern, re.I | re.S), function, batch_only))
        return function

    return register
