"""Every source that a version may have, under the name by which it is stored."""

from collections.abc import Mapping

from ..source import Source
from .actions import ActionMix
from .blended import Evidence, Prior
from .counters import Counters
from .dislikes import Dislikes
from .features import Features
from .frequency import Frequency
from .likeness import Likeness
from .meaning import Meaning
from .network import NetworkOutputs
from .preference import Preference
from .related import Related
from .search import Search
from .segments import ByContext, ByUser
from .trend import Trend

SOURCES: Mapping[str, type[Source]] = {
    "network": NetworkOutputs,
    "evidence": Evidence,
    "prior": Prior,
    "frequency": Frequency,
    "counters": Counters,
    "preference": Preference,
    "actions": ActionMix,
    "after": Related,
    "before": Related,
    "around": Related,
    "ease": Related,
    "company": Likeness,
    "attributes": Likeness,
    "words": Likeness,
    "text": Likeness,
    "context": ByContext,
    "users": ByUser,
    "features": Features,
    "search": Search,
    "meaning": Meaning,
    "dislikes": Dislikes,
    "trend": Trend,
}
