"""Seeded text whose words follow Zipf's law, as those of a natural language do."""

import itertools
import random
import string
from collections import Counter

VOCABULARY = 50_000


def write(path, megabytes):
    """Returns how often each word occurs."""
    generator, counts, written = random.Random(megabytes), Counter(), 0
    words = [
        "".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 9)))
        for _ in range(VOCABULARY)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    with path.open("w") as file:
        while written < megabytes * 1_000_000:
            page = generator.choices(words, cum_weights=weights, k=12_000)
            counts.update(page)
            written += file.write(
                "".join(" ".join(page[at : at + 12]) + "\n" for at in range(0, len(page), 12))
            )
    return counts


def take_counts(folder):
    """Reads and removes a word count's output. A word that comes twice makes it None."""
    shards = list(folder.glob("counts-*"))
    pairs = [line.split(": ") for shard in shards for line in shard.read_text().splitlines()]
    for shard in shards:
        shard.unlink()
    counts = {word: int(count) for word, count in pairs}
    return counts if len(counts) == len(pairs) else None
