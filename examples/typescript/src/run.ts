import { parseArgs } from "node:util";
import { Root } from "apache-beam";
import { PortableRunner } from "apache-beam/runners/portable_runner/runner";

export const { values: flags } = parseArgs({
  options: { jobEndpoint: { type: "string", default: "localhost:8099" }, input: { type: "string" } },
});

/** Runs a pipeline with its worker in this process, and then exits. */
export async function run(pipeline: (root: Root) => void): Promise<never> {
  const runner = new PortableRunner({ jobEndpoint: flags.jobEndpoint, environmentType: "LOOPBACK" });
  await runner.run(pipeline);
  // The SDK leaves its channels open.
  process.exit(0);
}
