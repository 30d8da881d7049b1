"""A pandas index as plain JSON. Numbers, dates, periods and levels are kept; the rest is text."""

from datetime import timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np


def encode_labels(labels: Any) -> list[dict[str, Any]] | None:
    if labels is None:
        return None
    import pandas as pd

    labels = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    levels = (labels.get_level_values(i) for i in range(labels.nlevels))
    return [{"name": _to_json_value(level.name), **_encode_level(level)} for level in levels]


def decode_labels(stored: list[dict[str, Any]] | None, length: int) -> Any:
    if stored is None:
        return None
    import pandas as pd

    levels = [_decode_level(level).rename(_to_json_value(level["name"])) for level in stored]
    if {len(level) for level in levels} != {length}:
        raise ValueError(f"it should have {length} labels")
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _to_json_value(label: Any) -> Any:
    return label if label is None or isinstance(label, int | float | str) else str(label)


def _encode_level(level: Any) -> dict[str, Any]:
    import pandas as pd

    if isinstance(level, pd.PeriodIndex):
        return {"kind": "period", "unit": level.freqstr, "values": level.array.asi8.tolist()}
    if level.inferred_type == "date":
        return {"kind": "date", "values": [date.isoformat() for date in level]}
    if not isinstance(level, pd.DatetimeIndex | pd.TimedeltaIndex):
        return {"kind": "plain", "values": [_to_json_value(label) for label in level.tolist()]}
    kind = "datetime64" if isinstance(level, pd.DatetimeIndex) else "timedelta64"
    fields = {"kind": kind, "unit": level.unit, "values": level.array.asi8.tolist()}
    if (zone := getattr(level, "tz", None)) is not None:
        fields["zone"] = str(zone) if isinstance(zone, ZoneInfo | timezone) else "UTC"
    return fields


def _decode_level(level: dict[str, Any]) -> Any:
    import pandas as pd

    kind, values = level["kind"], level["values"]
    if kind == "plain":
        return pd.Index([_to_json_value(label) for label in values])
    if kind == "date":
        return pd.Index(np.array(values, "datetime64[D]").tolist())
    counts = np.array(values, np.int64)
    if kind == "period":
        return pd.PeriodIndex.from_ordinals(counts, freq=level["unit"])
    if kind == "timedelta64":
        return pd.TimedeltaIndex(counts.view(f"timedelta64[{level['unit']}]"))
    times = pd.DatetimeIndex(counts.view(f"datetime64[{level['unit']}]"))
    if "zone" not in level:
        return times
    if level["zone"].startswith("dateutil/"):  # pandas would take the rest for a file's path
        raise ValueError("its time zone is unknown")
    return times.tz_localize("UTC").tz_convert(level["zone"])
