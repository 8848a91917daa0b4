"""Dates and times of day in a table's cells, as seconds."""

import numpy as np

_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)"
_SERIAL_OF_1970 = 25_569  # Spreadsheets count days from 1900.


def seconds(cells: list[str], numbers: np.ndarray, is_date: bool) -> np.ndarray:
    """Since 1970, or since midnight. All NaN if the dates could be day first or month first."""
    if np.isfinite(numbers).any():
        if not is_date:
            return numbers
        if np.nanmin(numbers) > _SERIAL_OF_1970 and np.nanmax(numbers) < 99_999:
            return (np.floor(numbers) - _SERIAL_OF_1970) * 86_400
    import pandas as pd

    text = pd.Series(cells, dtype=object).str.replace(r"(?<=:\d\d),", ".", regex=True)
    first, mark, second, _ = (part for _, part in text.str.extract(_YEAR_LAST).dropna().items())
    is_day_first = (first.astype(int) > 12).any() or (mark == ".").any()
    if (
        not is_day_first
        and (second.astype(int) <= 12).all()
        and (first.astype(int) != second.astype(int)).any()
    ):
        return np.full(len(cells), np.nan)
    text = text.str.replace(_YEAR_LAST, r"\3/\1/\4" if is_day_first else r"\1/\3/\4", regex=True)
    text = text.str.replace(r"^(?=\d\d?:)", "1970-01-01 ", regex=True)
    moments = pd.to_datetime(text, errors="coerce", utc=True, format="mixed")
    since: np.ndarray = (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return since // 86_400 * 86_400 if is_date else since
