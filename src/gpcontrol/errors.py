"""The root of every error that a user can cause."""


class Error(Exception):
    """Bad input, or a request that cannot be met. The message names the cause and, where there is one, the remedy."""
