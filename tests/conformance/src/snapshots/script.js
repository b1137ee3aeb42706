const words = "größe the quick brown fox jumps over the lazy dog the end".match(/\p{L}+/gu);
print(JSON.stringify(words.toSorted()), 3n ** 100n, new Uint8Array(50 << 20).length);
function* squares() { for (let n = 0; n < 100000; n++) yield { square: n * n }; }
print([...squares()].reduce((sum, it) => sum + it.square, 0));
try { null.field; } catch (error) { print(error.message); }
Promise.resolve(42).then(print);
