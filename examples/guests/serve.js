// Runs the script on standard input.
const script = std.in.readAsString(); // The snapshot is taken here.

// QuickJS seeds `Math.random` from the clock as it starts, so every run would get the same numbers.
let state = BigInt(Date.now()) << 20n ^ BigInt(Math.floor(performance.now() * 1e6));
const next = () => state = BigInt.asUintN(64, (state ^ state >> 29n) * 0xd1342543de82ef95n + 1n);
Math.random = () => (next(), Number(next() >> 11n) / 2 ** 53);

std.evalScript(script);
