from hypothesis import given
from hypothesis import strategies as st

from snapstore.objects.batching import BatchLimit


@given(st.lists(st.lists(st.integers(0, 12))), st.integers(1, 20), st.integers(1, 5))
def test_batches_end_where_a_loop_over_the_items_would_end_them(runs, most_bytes, most_items):
    expected, batches, limit = [[]], [[]], BatchLimit(most_bytes, most_items)
    for sizes in runs:
        for size in sizes:
            expected[-1].append(size)
            if sum(expected[-1]) >= most_bytes or len(expected[-1]) >= most_items:
                expected.append([])
        for part, is_full in limit.cut(sizes):
            batches[-1] += sizes[part]
            batches += [[]] * is_full
    assert batches == expected
