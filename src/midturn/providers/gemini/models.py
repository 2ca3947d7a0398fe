"""What a model's name and host say about the requests that it takes."""

import re
from typing import Self

import attrs

from midturn.core.settings import Effort
from midturn.providers.wire import Json

_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192, "high": 24576, "xhigh": 24576}
_LEAST_PRO_BUDGET = 128


@attrs.frozen
class Traits:
    """A name that gives no version, such as an alias, is taken for a current model."""

    before_3: bool
    is_pro: bool
    on_vertex: bool

    @classmethod
    def of(cls, model: str, host: str) -> Self:
        return cls(
            before_3=bool(re.search(r"gemini-[12]\b", model)),
            is_pro=bool(re.search(r"-pro\b", model)),
            on_vertex=bool(re.search(r"aiplatform\.(.+\.)?googleapis\.com$", host)),
        )

    def thinking(self, effort: Effort) -> Json:
        """Gemini 3 cannot stop thinking, and nor can any Pro model; they get their least."""
        config: Json = {"includeThoughts": effort != "none"}
        if self.before_3:
            least_budget = _LEAST_PRO_BUDGET if self.is_pro else 0
            return config | {"thinkingBudget": max(_BUDGETS[effort], least_budget)}
        least = "low" if self.is_pro else "minimal"
        level = {"none": least, "minimal": least, "xhigh": "high"}.get(effort, effort)
        return config | {"thinkingLevel": level.upper()}
