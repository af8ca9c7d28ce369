"""Failures that a user can mend. Their text is shown as it is, with no traceback."""


class InputError(ValueError):
    """A log, a model folder or an option that cannot be used."""


class RequestError(InputError):
    """A rank request that breaks the contract. The text starts with the field."""


class StoreError(Exception):
    """The store cannot be reached, read or written."""
