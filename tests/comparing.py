import pandas as pd


def assert_same(first, second):
    """Two studies, to the last bit."""
    assert first.summary == second.summary
    for name, table in (first.tables | {"": first.questions}).items():
        pd.testing.assert_frame_equal(table, second.tables[name] if name else second.questions, check_exact=True)
