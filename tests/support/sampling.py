"""`make test` tries a sample of each long loop. `make exhaustive` tries all of it."""

import os

EXHAUSTIVE = bool(os.environ.get("SNAPSTORE_TEST_EXHAUSTIVE"))


def sample(cases, count):
    """`count` of the cases, evenly spread from the first to the last, or all in an exhaustive run."""
    cases = list(cases)
    if EXHAUSTIVE or len(cases) <= count:
        return cases
    return [cases[number * (len(cases) - 1) // max(count - 1, 1)] for number in range(count)]
