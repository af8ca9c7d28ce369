"""What an action's name says of it: that it is wanted, that it is a dislike, or that an item was shown."""

import re
from collections.abc import Iterable

_DISLIKES = (
    "dislike hate skip skipp hide hidden return refund cancel cancell cancellation chargeback remove delete "
    "removefrom(cart|basket|bag|wishlist|list|playlist) thumbs?down downvote notinterested unlike unfollow "
    "unsubscribe block report dismiss reject mute swipeleft"
)
_WANTED = (
    "click clk tap tapp play watch listen read open view longview detailview visit like love favou?rite save "
    "share follow subscribe thumbs?up upvote swiperight (addto)?(cart|basket|bag|wishlist) checkout purchase "
    "buy bought order transaction conversion convert book apply install download complete finish interaction"
)
_SHOWN = "impression imp show shown display exposure expose serve ranking viewitemlist listview"


def _spellings(words: str) -> re.Pattern[str]:
    """Of these words in any tense, alone or as in `is_skipped` and `order_refunded`."""
    before, after = "(is|was|has|did|user|item|product|order|video|track|cart)?", "(item|product|order|flag)?"
    return re.compile(f"{before}({'|'.join(words.split())})(e?d|s)?{after}")


_DISLIKE_NAME, _WANTED_NAME, _SHOWN_NAME = map(_spellings, (_DISLIKES, _WANTED, _SHOWN))
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def says_dislike(name: str) -> bool:
    return bool(_DISLIKE_NAME.fullmatch(_letters(name)))


def says_wanted(name: str) -> bool:
    return bool(_WANTED_NAME.fullmatch(_letters(name)))


def says_shown(name: str) -> bool:
    return bool(_SHOWN_NAME.fullmatch(_letters(name)))


def ratings_among(names: Iterable[str]) -> dict[str, float]:
    return {name: float(name) for name in names if _NUMBER.fullmatch(name)}


def low_ratings(names: Iterable[str]) -> list[str]:
    """The ratings below the middle of their scale, lowest first.

    A scale starts at 1 or below, so a log that kept only its fours and fives has none.
    """
    ratings = ratings_among(names)
    middle = (min(1, *ratings.values()) + max(ratings.values())) / 2 if ratings else 0
    return sorted((name for name, rating in ratings.items() if rating < middle), key=float)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
