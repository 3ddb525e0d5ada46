// The little of Node that the examples use, so that checking them needs only the SDK.
declare const process: { argv: string[]; cwd(): string };
