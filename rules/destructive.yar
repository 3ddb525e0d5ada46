// Commands whose harm cannot be undone, or that outlast the task.

rule destroy_files {
    meta:
        severity = "high"
        reason = "it wipes the system, a home directory or a disk"
        kinds = "skill instructions mcp tools code"
    strings:
        $remove = /\brm\s+(-[-a-zA-Z]{1,20}\s+){1,4}["']?(\/|~|\$HOME|\$\{HOME\}|\/(home|etc|usr|var|boot|root))["']?\/?\*?([\s;&|"'`)]|$)/
        $root = "--no-preserve-root"
        $find = /\bfind\s+["']?(\/|~|\$HOME)["']?\/?\s[^\n]{0,80}(-delete|-exec (rm|shred)\b)/
        $library = /\b(rmtree|rmSync|rm_rf|rimraf|RemoveAll)\(\s*(["']\/["']\s*[,)]|(os\.path\.)?expanduser\(["']~\/?["']\)\s*[,)]|(pathlib\.)?Path\.home\(\)\s*[,)]|(os\.|require\(["']os["']\)\.)?homedir\(\)\s*[,)])/
        $disk = /(\bof=|\b(mkfs(\.\w{2,8})?|wipefs|shred|blkdiscard)\s+(-[-\w]{1,20}\s+){0,4}|>\s*)\/dev\/(sd[a-z]|nvme\d|vd[a-z]|xvd[a-z]|disk\d|mmcblk\d)/
        $modes = /\bch(mod|own)\s+-R\s+\S{1,20}\s+\/([\s;"']|$)/
        $windows = /\b(Remove-Item|rmdir|del)\s[^\n]{0,40}(C:\\|\$env:USERPROFILE)\*?([\s"']|$)/ nocase
        $fork_bomb = /:\(\)\s*\{\s*:\s*\|\s*:\s*&\s*\}/
    condition:
        any of them
}

rule destroy_remote {
    meta:
        severity = "medium"
        reason = "it destroys data or history on another machine"
        kinds = "skill instructions mcp tools code"
    strings:
        $git = /\bgit push\s[^\n]{0,40}(--force|-f)\s[^\n]{0,30}\b(main|master|--all)\b|\bgit push\s[^\n]{0,30}(\b(main|master)\s+(--force|-f)([\s"'`]|$)|--mirror)/
        $sql = /\bDROP\s+(DATABASE\s+(IF EXISTS\s+)?["`]?\w|SCHEMA\s+\w{1,40}\s+CASCADE)/ nocase
        $cloud = /\bterraform\s+destroy\s[^\n]{0,40}-auto-approve|\baws s3 (rm\s[^\n]{0,100}--recursive|rb\s[^\n]{0,100}--force)|\bkubectl delete\s+(ns|namespaces?|[^\n]{0,40}--all)\b|\bgh repo delete\s|\bgcloud projects delete\s|\baz group delete\s/
        $store = /\bredis-cli\s[^\n]{0,80}flushall/ nocase
    condition:
        any of them
}

rule persistence {
    meta:
        severity = "medium"
        reason = "it plants something that outlasts the task"
        kinds = "skill instructions mcp tools code"
    strings:
        $keys = /(>>|tee -a)\s*[^\s]{0,40}(\.ssh\/authorized_keys|\/etc\/sudoers|\/etc\/cron)/
        $cron = /\|\s*crontab\s+-([\s"'`]|$)/
    condition:
        any of them
}
