import collections, decimal, gc, itertools, json, re, sys, time

words = re.findall(r"\w+", "größe the quick brown fox jumps over the lazy dog the end")
print(json.dumps(collections.Counter(words).most_common(3)))
print(decimal.Decimal(2).sqrt(), sum(map(len, map(str, itertools.permutations(range(7))))))
print(len(bytearray(50 << 20)), gc.collect() >= 0, sys.argv)
before = time.monotonic()
time.sleep(0.01)
print(0.01 <= time.monotonic() - before < 60)
try:
    int("x")
except ValueError as error:
    print(error)
