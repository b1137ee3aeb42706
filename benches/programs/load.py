"""A load for CPython: calls, floats, objects, dictionaries, sorting, strings, regular expressions and JSON."""

import json
import re
import zlib


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Particle:
    def __init__(self, position: float) -> None:
        self.position, self.speed = position, 0.0

    def step(self) -> None:
        self.speed -= self.position * 0.01
        self.position += self.speed


def answer() -> int:
    particles = [Particle(n / 8) for n in range(200)]
    for _ in range(500):
        for particle in particles:
            particle.step()

    words = [f"{n * 48271 % 9973:x}" for n in range(60_000)]
    counts: dict[str, int] = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    doubled = re.findall(r"\b\w*(\w)\1\w*\b", " ".join(words))

    results = [fibonacci(25), round(sum(it.position for it in particles)), ranked, doubled]
    return zlib.crc32(json.dumps(json.loads(json.dumps(results))).encode())


print({answer() for _ in range(20)})
