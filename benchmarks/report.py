"""A run's results, as JSON and as Markdown."""

import json
import statistics

import attrs

from benchmarks.compare import Comparison
from benchmarks.own.figures import GROWTH_LIMIT, Figure, Growth

VERDICTS = {True: "met", False: "**missed**", None: ""}
# The JSON lists every package. The Markdown names each contender's own, and these.
NOTABLE = ("trio", "httpx", "httptools", "msgspec", "openai", "aiohttp", "uvloop")


@attrs.frozen
class Report:
    quick: bool
    machine: str
    packages: dict[str, dict[str, str]]
    comparisons: list[Comparison]
    figures: list[Figure]
    growths: list[Growth]

    def as_json(self) -> str:
        def plain(value: object) -> dict[str, object]:
            derived = {key: getattr(value, key) for key in ("ratio", "met") if hasattr(value, key)}
            return attrs.asdict(value, recurse=False) | derived

        return json.dumps(self, default=plain, indent=1, ensure_ascii=False) + "\n"

    def as_markdown(self) -> str:
        sections = [
            "A quick run, at smaller sizes: it proves the harness, not the figures." * self.quick,
            table(
                "Against the peers: client CPU unless said, as median (lowest to highest)",
                [comparison_cells(comparison) for comparison in self.comparisons],
            ),
            table(
                "Cancelling, memory and decoding", [figure_cells(figure) for figure in self.figures]
            ),
            table("CPU for one item, at two sizes", [growth_cells(g) for g in self.growths]),
            f"## Setting\n\n- {self.machine}\n"
            + "\n".join(versions(name, found) for name, found in self.packages.items()),
        ]
        return "\n\n".join(filter(None, sections)) + "\n"


def table(title: str, rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *[row.values() for row in rows]]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(samples: list[float]) -> str:
    median = number(statistics.median(samples))
    if len(samples) == 1:
        return median
    return f"{median} ({number(min(samples))} to {number(max(samples))})"


def comparison_cells(row: Comparison) -> dict[str, str]:
    return {
        "": f"{row.name}, {row.unit}",
        **{name: spread(samples) for name, samples in row.samples.items()},
        "Rounds": str(len(row.samples["midturn"])),
        "Best peer / midturn": number(row.ratio),
        "Target": "" if row.target is None else f"{row.target:g}",
        "Result": VERDICTS[row.met],
    }


def figure_cells(row: Figure) -> dict[str, str]:
    return {
        "": f"{row.name}, {row.unit}".removesuffix(", "),
        "midturn": number(row.value),
        "Target": row.target,
        "Result": VERDICTS[row.met],
    }


def growth_cells(row: Growth) -> dict[str, str]:
    return {
        "": f"{row.name}, {row.unit}",
        "Sizes": " and ".join(f"{size:,}" for size in row.sizes),
        "Small": number(row.small),
        "Large": number(row.large),
        "Large / small": number(row.ratio),
        "Target": f"under {GROWTH_LIMIT}",
        "Result": VERDICTS[row.met],
    }


def versions(contender: str, packages: dict[str, str]) -> str:
    own = sorted(name for name in packages if name.partition("-")[0] == contender)
    return "- " + ", ".join(
        f"{name} {packages[name]}" for name in (*own, *NOTABLE) if name in packages
    )
