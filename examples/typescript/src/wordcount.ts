// Prints how often each word of --input occurs.
import "./polyfill";
import { readFileSync } from "node:fs";
import { countPerElement, create } from "apache-beam";
import { flags, run } from "./run";

type Count = { element: string; count: number };

run((root) => {
  root
    .apply(create(readFileSync(flags.input ?? 0, "utf8").split("\n")))
    .flatMap((line: string) => line.match(/[\w']+/g) ?? [])
    .apply(countPerElement())
    .map(({ element, count }: Count) => console.log(`${element}: ${count}`));
});
