"""A DataFrame's labels, carried over to a result of the same shape."""

from typing import Any

from steadysvd._core.validation import is_instance


def copy_labels(source: Any, result: Any) -> Any:
    """Return ``result`` as a DataFrame with the labels of ``source``, if that is one."""
    if not is_instance(source, "pandas", "DataFrame"):
        return result
    import pandas

    return pandas.DataFrame(result, source.index, source.columns, copy=False)
