"""The errors that every interface shows to the user as one plain line."""


class InputError(ValueError):
    """An input cannot be used. The message names the file or value, and the cause."""


class Cancelled(Exception):
    """The user stopped the job."""


OUT_OF_MEMORY = "this job needs more memory than is free; use fewer atlases or threads, or crop the scan"
