"""One module per subject. Its ``iter_cases()`` yields ``LazyCase`` and ``Metric`` objects."""
