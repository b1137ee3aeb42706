// Prints the nodes of the Prism tree on standard input, or else its errors. The argument is the source.
import { readFileSync } from "node:fs";
import { deserialize } from "./deserialize.js";

const { value, errors } = deserialize(Buffer.from(process.argv[1]), new Uint8Array(readFileSync(0)));
const outline = (node) => [
  node.constructor.name + (node.name ? `:${node.name}` : ""),
  ...node.compactChildNodes().flatMap(outline),
];
console.log(errors.length ? errors.map((error) => error.type).join(" ") : outline(value).join(" "));
