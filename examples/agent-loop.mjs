// A short agent loop on E2B's SDK: a model proposes shell commands, and a sandbox runs them.
//
//     npm install e2b
//     node agent-loop.mjs "add up the numbers from 1 to 100" [./model.mjs]
//
// Set the SDK's variables as docs/serve.md says. The default export of the module that you name
// is the model. Without one, a script stands in, which can do only the task above.
import { CommandExitError, Sandbox } from "e2b";

/**
 * @typedef {{ command: string, status: number, output: string }} Step
 * @typedef {(task: string, steps: Step[]) => Promise<{ command: string } | { answer: string }>} Model
 */

const STEPS_MAX = 20;
const OUTPUT_MAX = 8000;

/** @type {Model} */
async function scripted(_task, steps) {
  const last = steps.at(-1);
  if (!last) return { command: "python3 sum.py" };
  if (last.status === 0) return { answer: last.output.trim() };
  return { command: "echo 'print(sum(range(101)))' > sum.py && python3 sum.py" };
}

/**
 * A command that fails is something for the model to read, and no error of the loop's.
 * @param {Sandbox} sandbox
 * @param {string} command
 * @returns {Promise<Step>}
 */
async function run(sandbox, command) {
  const result = await sandbox.commands.run(command).catch((error) => {
    if (error instanceof CommandExitError) return error;
    throw error;
  });
  const output = (result.stdout + result.stderr).slice(-OUTPUT_MAX);
  return { command, status: result.exitCode, output };
}

/**
 * @param {string} task
 * @param {Model} model
 */
async function solve(task, model) {
  const sandbox = await Sandbox.create({ metadata: { example: "agent-loop" } });
  /** @type {Step[]} */
  const steps = [];
  try {
    while (steps.length < STEPS_MAX) {
      const next = await model(task, steps);
      if ("answer" in next) return next.answer;
      console.error(`$ ${next.command}`);
      await sandbox.setTimeout(300_000);
      steps.push(await run(sandbox, next.command));
    }
    throw new Error(`no answer after ${STEPS_MAX} steps`);
  } finally {
    await sandbox.kill();
  }
}

const [task = "add up the numbers from 1 to 100", path] = process.argv.slice(2);
const model = path
  ? (await import(new URL(path, `file://${process.cwd()}/`).href)).default
  : scripted;
console.log(await solve(task, model));
