"""What midturn's own measurements give."""

import attrs

# Work whose cost is quadratic gets about ten times dearer an item at ten times the size.
GROWTH_LIMIT = 2


@attrs.frozen
class Figure:
    name: str
    unit: str
    value: float
    limit: float

    @property
    def met(self) -> bool:
        return self.value < self.limit


@attrs.frozen
class Growth:
    """The CPU time of one item, at a small size and at a large one."""

    name: str
    unit: str
    sizes: tuple[int, int]
    small: float
    large: float

    @property
    def ratio(self) -> float:
        return self.large / self.small

    @property
    def met(self) -> bool:
        return self.ratio < GROWTH_LIMIT
