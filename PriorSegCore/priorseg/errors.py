"""The errors that every interface shows to the user as one plain line."""


class InputError(ValueError):
    """An input cannot be used. The message names the file or value, and the cause."""


class Cancelled(Exception):
    """The user stopped the job."""
