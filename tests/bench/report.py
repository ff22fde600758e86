"""What the groups of the benchmark share."""

import time

ROUNDS = 5


def report(measure, value, at_least=None, at_most=None):
    verdict = ""
    if at_least is not None:
        verdict = f"at least {at_least}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        verdict = f"at most {at_most}: {'met' if value <= at_most else 'MISSED'}"
    print(f"{measure:<58}{value:>9.4g}  {verdict}", flush=True)


def seconds_of(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start
