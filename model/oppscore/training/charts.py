"""The report's charts, as shapes in the pixels of a square plot. The template draws them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil, floor, log10

from oppscore.training.evidence import FieldPower
from oppscore.training.metrics import Band
from oppscore.training.verdict import BASELINES

SIZE = 300
_LABELS = 8  # More would hide each other.

Point = tuple[float, float]


@dataclass
class Axis:
    title: str
    low: float = 0
    high: float = 1
    style: str = ".0%"

    def __post_init__(self) -> None:
        rough = (self.high - self.low) / 5
        power = 10 ** floor(log10(rough))
        self._step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough * 0.999)
        self._steps = range(floor(self.low / self._step), ceil(self.high / self._step - 1e-9) + 1)

    def __call__(self, value: float) -> float:
        share = (value / self._step - self._steps[0]) / (len(self._steps) - 1)
        return round(SIZE * min(max(share, 0), 1), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(self(n * self._step), format(n * self._step, self.style)) for n in self._steps]


@dataclass
class Chart:
    x: Axis
    y: Axis
    lines: list[tuple[str, str]] = field(default_factory=list)  # A CSS class, and its points.
    dots: list[tuple[str, float, float, str]] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)

    def place(self, x: float, y: float) -> Point:
        return self.x(x), SIZE - self.y(y)

    def line(self, kind: str, points: Iterable[Point]) -> None:
        self.lines.append((kind, " ".join("{},{}".format(*self.place(*p)) for p in points)))

    def dot(self, kind: str, x: float, y: float, title: str) -> None:
        self.dots.append((kind, *self.place(x, y), title))

    def label(self, x: float, y: float, text: str) -> None:
        left, top = self.place(x, y)
        if all(abs(top - y) > 12 or abs(left - x) > 130 for x, y, _ in self.labels):
            self.labels.append((left, top, text if len(text) <= 22 else text[:21] + "…"))


def roc(curves: dict[str, list[Point]]) -> Chart:
    chart = Chart(Axis("Lost deals above the threshold"), Axis("Won deals above the threshold"))
    chart.line("guide", [(0, 0), (1, 1)])
    for name, points in reversed(curves.items()):
        chart.line(name, points)
    chart.legend = {name: BASELINES[name] for name in curves}
    return chart


def calibration(bands: list[Band]) -> Chart:
    chart = Chart(Axis("Probability given"), Axis("Share won"))
    chart.line("guide", [(0, 0), (1, 1)])
    for band in bands:
        chart.line("range", [(band.promised, band.won + z * band.error) for z in (-1.96, 1.96)])
        chart.dot(
            "model", band.promised, band.won, f"Given {band.promised:.0%}, won {band.won:.0%}"
        )
    return chart


def lift(bands: list[Band], rate: float) -> Chart:
    points, share, won = [], 0.0, 0.0
    for band in reversed(bands):
        share, won = share + band.share, won + band.share * band.won
        points.append((share, won / share / rate))
    most = max(1.5, *(times for _, times in points))
    chart = Chart(
        Axis("Share of deals, best scores first"), Axis("Times the base rate", 0, most, "g")
    )
    chart.line("guide", [(0, 1), (1, 1)])
    chart.line("model", points)
    for share, times in points:
        chart.dot("model", share, times, f"Top {share:.0%}: {times:.2f} times")
    return chart


def powers(fields: list[FieldPower]) -> Chart:
    aucs, losses = [power.weak_auc for power in fields], [power.ablation for power in fields]
    chart = Chart(
        Axis("WeakAUC: the field alone", min(0.5, *aucs), max(0.6, *aucs), ".2f"),
        Axis("Log loss added by resetting it", min(0, *losses), max(0.005, *losses), ".3g"),
    )
    for power in sorted(fields, key=lambda power: -power.ablation):
        chart.dot(
            "flag" if power.disagreement else "model", power.weak_auc, power.ablation, power.source
        )
        if len(chart.labels) < _LABELS and power.ablation > 0.1 * max(0.005, *losses):
            chart.label(power.weak_auc, power.ablation, power.source)
    return chart
