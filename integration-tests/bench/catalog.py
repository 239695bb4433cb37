"""The shapes, which each SDK implements alike. Each writes one total, which is worked out here."""

import itertools
from collections import Counter


def periodic_sum(term, period, count):
    """The sum of ``term`` over the first ``count`` numbers."""
    whole, rest = divmod(count, period)
    return whole * sum(map(term, range(period))) + sum(map(term, range(rest)))


def seconds_in_windows(size, length, period):
    """For each window, the seconds in it that have events, at 1,000 events a second."""
    seconds = size // 1000
    starts = range(period - length, seconds, period)
    return [range(max(start, 0), min(start + length, seconds)) for start in starts]


def auctions(size):
    most_a_second = max(Counter(n * n % 1000 for n in range(1000)).values())
    hottest = (most_a_second * len(seconds) for seconds in seconds_in_windows(size, 10, 5))
    highest = (999 + seconds[-1] for seconds in seconds_in_windows(size, 10, 10))
    return sum(itertools.chain(hottest, highest))


def sevens(count):
    return periodic_sum(lambda n: n % 7, 7, count)


# Word count is the SDK's own example, and `bench.text` checks each of its counts.
TOTALS = {
    "many_keys": lambda size: size // 3 * 270**2,
    "hot_key": lambda size: (size * 45) ** 2 + size // 6 * 270**2,
    "join": lambda size: periodic_sum(lambda n: n % 50 * (n % 7), 350, size),
    "combine": lambda size: periodic_sum(lambda n: n % 10_000 * (n % 7), 70_000, size),
    "sessions": lambda size: size * 10,
    "sliding": lambda size: sum(
        100 * (10 * len(seconds)) ** 2 for seconds in seconds_in_windows(size, 60, 10)
    ),
    "state": lambda size: size * 30,
    "side_input": lambda size: 10 * sevens(size // 10),
    "stages": lambda size: size * (size - 1) // 2 + 100 * size,
    "skew": lambda size: sum(sevens(size // (rank + 10)) for rank in range(200)),
    "large_elements": lambda size: size * (10 + (1 << 20)),
    "auctions": auctions,
    "three_elements": lambda _: 6,
}
STREAMING = {"auctions"}

# Large, for Python and for the compiled SDKs: the fastest peer takes several seconds.
LARGE = {
    "wordcount": (45, 10),
    "many_keys": (1_800_000, 480_000),
    "hot_key": (1_800_000, 480_000),
    "join": (1_200_000, 480_000),
    "combine": (9_000_000, 18_000_000),
    "sessions": (180_000, 480_000),
    "sliding": (360_000, 1_800_000),
    "state": (210_000, 21_000),
    "side_input": (3_000_000, 2_400_000),
    "stages": (3_000, 9_000),
    "skew": (60_000_000, 1_500_000_000),
    "large_elements": (720, 360),
    "auctions": (360_000, 1_800_000),
}


def size_of(shape, sdk, scale):
    """Rounded, so that keys, sessions and seconds come out even."""
    step = {"wordcount": 1, "large_elements": 1, "stages": 1}.get(shape, 3000)
    return max(round(LARGE[shape][sdk != "python"] * scale / step), 1) * step
