"""The report's chart of WebShop."""

from rllib_envs.core.charts import Chart, ChartData


def charts(data: ChartData) -> list[Chart]:
    parts = {f"{part}_score_mean": part for part in ("attribute", "option", "price", "type", "task")}
    return data.bars("Score by part", parts, "mean score")
