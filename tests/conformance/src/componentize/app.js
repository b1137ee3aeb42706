// Uses each kind of WASI that the JavaScript engine does: streams, clocks, randomness and HTTP.
export const run = {
    async run() {
        console.log(JSON.stringify({ zwölf: [1, 2, 3].map((n) => n ** n) }));
        console.log("x".repeat(100_000));

        const start = Date.now();
        await new Promise((resolve) => setTimeout(resolve, 20));
        console.log(Date.now() - start >= 19, crypto.randomUUID() !== crypto.randomUUID());

        // Nothing can listen at port 0.
        console.log(await fetch("http://127.0.0.1:0/").then(() => "fetched", () => "refused"));
    },
};
