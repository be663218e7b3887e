"""A figure against the swept keys, as grouped bars or as lines."""

import math
from collections.abc import Sequence
from contextlib import suppress

from falconsim.results.report import charts, html
from falconsim.results.report.charts import Chart, Estimate
from falconsim.results.report.ranking import Measure
from falconsim.results.settings import Axis, Setting, Study
from falconsim.units import parse_bytes, parse_rate, parse_time

MAX_BARS = 24
_BARS_OF_MANY, _COLOURS_IN_A_GROUP = 12, 4


def against(study: Study, ranked: Sequence[Setting], axes: Sequence[Axis], measure: Measure) -> Chart:
    """The settings differ along these axes. They come best first, and bars keep that order."""
    ranked = [setting for setting in ranked if setting.samples(measure.key)]
    numeric = {axis: places for axis in axes if len(places := _places(ranked, axis)) > 2}
    # A label that says more than its values, as a draft's does, needs a bar to itself.
    plain = all(setting.label == study.describe(setting.values, study.axes) for setting in ranked)
    if numeric and all(map(study.is_described, ranked)):
        axis = max(numeric, key=lambda axis: len(numeric[axis]))
        others = [other for other in axes if other != axis]
        if len({study.describe(setting.values, others) for setting in ranked}) <= len(html.COLOURS):
            return _lines(study, ranked, axis, numeric[axis], others, measure)
    scale = measure.title, measure.show
    if len(ranked) > MAX_BARS:
        rows = [(setting.label, {"": measure.estimate(setting)}) for setting in ranked[:_BARS_OF_MANY]]
        return charts.bars(f"{measure.title} of the best {len(rows)} of {len(ranked):,}", rows, [""], scale)
    title = f"{measure.title} by {_titles(study, axes)}" if axes else measure.title
    counts = {axis: len({study.describe(setting.values, [axis]) for setting in ranked}) for axis in axes}
    few = [axis for axis in axes if 1 < counts[axis] <= min(_COLOURS_IN_A_GROUP, len(ranked) - 1)]
    if len(axes) < 2 or not few or not plain:
        label = (lambda s: study.describe(s.values, axes)) if axes and plain else (lambda s: s.label)
        return charts.bars(title, [(label(s), {"": measure.estimate(s)}) for s in ranked], [""], scale)
    return _grouped(title, study, ranked, few[-1], [axis for axis in axes if axis != few[-1]], measure)


def _grouped(
    title: str, study: Study, ranked: Sequence[Setting], coloured: Axis, others: Sequence[Axis], measure: Measure
) -> Chart:
    # Colours go by the sweep's own order, so that they mean the same in every chart.
    series = list(dict.fromkeys(study.describe(s.values, [coloured]) for s in study.settings if s in ranked))
    groups: dict[str, dict[str, Estimate]] = {}
    for setting in ranked:
        group, name = study.describe(setting.values, others), study.describe(setting.values, [coloured])
        groups.setdefault(group, {})[name] = measure.estimate(setting)
    rows = [(label, {name: own[name] for name in series if name in own}) for label, own in groups.items()]
    return charts.bars(title, rows, series, (measure.title, measure.show))


def _lines(
    study: Study, ranked: Sequence[Setting], axis: Axis, places: dict[str, float], others: list[Axis], measure: Measure
) -> Chart:
    series: dict[str, dict[float, Estimate]] = {}
    for setting in ranked:
        own = series.setdefault(study.describe(setting.values, others), {})
        own[places[setting.values[axis[0]]]] = measure.estimate(setting)
    x = study.short(axis[0]), {place: value for value, place in places.items()}
    return charts.trends(f"{measure.title} against {x[0]}", series, x, (measure.title, measure.show))


def _titles(study: Study, axes: Sequence[Axis]) -> str:
    *first, last = (study.short(axis[0]) for axis in axes)
    return f"{', '.join(first)} and {last}" if first else last


def _places(settings: Sequence[Setting], axis: Axis) -> dict[str, float]:
    """The number that each value stands for, if the axis is one key and all are numbers, or quantities of one kind."""
    values = {setting.values.get(axis[0], "") for setting in settings}
    for parse in (float, parse_bytes, parse_rate, parse_time) * (len(axis) == 1):
        with suppress(ValueError):
            places = {value: float(parse(value)) for value in values}
            if len(set(places.values())) == len(places) and all(map(math.isfinite, places.values())):
                return places
    return {}
