// For scripts/lint: what kernel.cjs asks of Node.js.

declare module "node:*";
declare const process: any;
