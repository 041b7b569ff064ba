"""Commands and terminal output. The logic lives in the packages below."""
