// What the console reads of the answers in schema/openapi.yaml.

interface Caller { local: boolean; label: string | null; may_answer: boolean; may_apply: boolean }

interface Use { time: number; cpu_time: number; memory: number; processes: number }

interface Sandbox {
    name: string; state: string; created: string; command: string; tier: string | null;
    template: string | null; workspace: string | null; files: number | null;
    use: Use | null; approvals: Approval[];
}

interface Approval {
    id: string; sandbox: string; kind: string; action: string; covers: string;
    seconds_left: number | null; rule?: string; query?: string; program?: string; dir?: string;
    port?: number; graphql?: string; also_as?: string; headers?: string; body?: string;
    body_is_whole?: boolean; length?: number; cut?: boolean; reported_by?: string;
}

interface LogEvent {
    seq: number; time: string; event: string; summary: string; detail: boolean;
    decision?: string; reported_by?: string; remedy?: string;
}

interface LogPage { events: LogEvent[]; next: number; more: boolean }

interface FileChange {
    path: string; from?: string; change: string; protected: boolean; ignored: boolean;
    install_script: boolean; patch: string; cut: boolean; added: number; removed: number;
    findings: { line: number; severity: string; reason: string; rule: string }[];
}

type Row = Record<string, string | null> | null;

interface TableChange {
    table: string; inserted: number; updated: number; deleted: number; destructive: boolean;
    samples: { change: string; columns: string[]; before: Row; after: Row }[];
}

interface DatabaseChange {
    name: string; engine: string; source?: string; tables: TableChange[];
    destructive: string[]; protected: string[]; refused: string[]; notes: string[];
    schema: { change: string; sql: string | null; destructive: boolean; protected: boolean }[];
}

interface Commit { id: string; author: string; subject: string; protected: boolean; paths: string[] }

interface Diff {
    review: string; files: FileChange[]; commits: Commit[]; databases: DatabaseChange[];
    home: { path: string; change: string }[]; notes: string[]; ignored_left_out: number;
}

interface Applied {
    applied: boolean; files: string[]; commits: number; databases: string[];
    held_back: string[]; hidden: string[];
}

// The console's own.

interface Sample { time: number; cpu: number; memory: number; processes: number }

interface Panel { element: HTMLElement; refresh(): void }
