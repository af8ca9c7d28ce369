"""Every way in which the service refuses a request, each with its HTTP status."""


class ServiceError(Exception):
    status = 500


class Malformed(ServiceError):
    status = 400


class Unauthorized(ServiceError):
    status = 401


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class TooSlow(ServiceError):
    status = 408


class Conflict(ServiceError):
    status = 409


class TooLarge(ServiceError):
    status = 413


class Overloaded(ServiceError):
    status = 429


class HeadTooLarge(ServiceError):
    status = 431


class ClientLeft(ServiceError):
    """Nobody reads this reply, but the metrics count it."""

    status = 499


class Unavailable(ServiceError):
    status = 503


class TimedOut(ServiceError):
    status = 504
