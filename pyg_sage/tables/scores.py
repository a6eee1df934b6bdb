"""A model's held-out scores, beside those of simple methods."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scores:
    """Scores and counts by part: "validation", which chose the epoch, and "test" if any."""

    metric: str
    baseline_name: str
    unit: str
    model: dict[str, float]
    baseline: dict[str, float]
    count: dict[str, int]
    others: dict[str, dict[str, float]] = field(default_factory=dict)  #: Further baselines.
    percent: bool = True  #: Whether the scores are fractions.
    maximize: bool = True

    def __str__(self) -> str:
        lines, baselines = [], {self.baseline_name: self.baseline, **self.others}
        form, sign = ".2%" if self.percent else ".4g", 1 if self.maximize else -1
        for part, score in self.model.items():
            rivals = "; ".join(f"{name}: {found[part]:{form}}" for name, found in baselines.items())
            held_out = f"{self.count[part]:,} held-out {self.unit}"
            lines.append(f"{part} {self.metric}: {score:{form}} on {held_out} ({rivals})")
        for name, found in baselines.items():
            if lost := [p for p, score in self.model.items() if sign * score < sign * found[p]]:
                lines.append(f"The model loses to {name} on {' and '.join(lost)}.")
        return "\n".join(lines)
