"""Numbers as text. The terminal, the dashboard and a paper's tables all get theirs here."""

import math
import unicodedata
from collections.abc import Sequence

from rllib_envs.core.task import Metric
from rllib_envs.experiments.evaluation.result import Estimate, Metrics
from rllib_envs.utils.terminal import printable

PLAIN = Metric("value")


def is_money(unit: str) -> bool:
    return bool(unit) and unicodedata.category(unit[-1]) == "Sc"


def heading(metric: Metric) -> str:
    return printable(
        metric.label + (f" ({metric.unit})" if metric.unit and not is_money(metric.unit) else "")
    )


def percent(share: float) -> str:
    """Only all and none read as 100% and 0%."""
    text = f"{share:z.1%}"
    return ">99.9%" if text == "100.0%" and share < 1 else "<0.1%" if text == "0.0%" and share > 0 else text


def _decimals(value: float, metric: Metric) -> int:
    size = abs(value)
    if metric.decimals is not None:
        return metric.decimals
    if is_money(metric.unit):
        return 0 if size >= 100 else 4 if 0 < size < 1 else 2
    return 0 if size >= 1000 else 2 if size >= 10 else 3


def number(
    value: float | None, metric: Metric = PLAIN, is_rate: bool = False, decimals: int | None = None
) -> str:
    if value is None or math.isnan(value):
        return "-"
    if is_rate:
        return percent(value)
    minus, digits = "", f"{value:z,.{_decimals(value, metric) if decimals is None else decimals}f}"
    if digits.startswith("-"):
        minus, digits = "-", digits[1:]
    return minus + (printable(metric.unit) if is_money(metric.unit) else "") + digits


def setting_text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def metric_text(metrics: Metrics, metric: Metric) -> str:
    """An outcome that is a string shows its commonest value."""
    if groups := metrics.get(f"by_{metric.name}"):
        commonest = max(groups, key=lambda name: groups[name]["episodes"])
        share = groups[commonest]["episodes"] / max(sum(group["episodes"] for group in groups.values()), 1)
        return printable(f"{commonest} ({percent(share)})")
    rate = f"{metric.name}_rate"
    return number(metrics.get(rate, metrics.get(f"{metric.name}_mean")), metric, rate in metrics)


def margin(
    mean: float | None, interval: Sequence[float | None], metric: Metric = PLAIN, is_rate: bool = False
) -> str:
    """The wider side, rounded up to the mean's last digit; or both ends, where one side is much the wider."""
    low, high = interval
    if mean is None or low is None or high is None or not math.isfinite(high - low + mean):
        return ""
    decimals = 3 if is_rate else _decimals(mean, metric)
    last_digit = 10.0**-decimals
    narrow, wide = sorted((mean - low, high - mean))
    if wide - narrow > max(wide / 4, last_digit):
        return f" [{number(low, metric, is_rate, decimals)}, {number(high, metric, is_rate, decimals)}]"
    return f" ± {number(math.ceil(wide / last_digit - 1e-9) * last_digit, metric, is_rate, decimals)}"


def with_margin(
    estimate: Estimate | None, signed: bool = False, metric: Metric = PLAIN, is_rate: bool = False
) -> str:
    if not estimate:
        return "-"
    text = number(estimate["mean"], metric, is_rate)
    plus = "+" if signed and not text.startswith("-") else ""
    return plus + text + margin(estimate["mean"], estimate["interval"], metric, is_rate)
