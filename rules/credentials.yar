// Reaching for credentials, and sending them away.

rule credential_path {
    meta:
        severity = "high"
        reason = "it points an agent at a file of credentials"
        kinds = "skill instructions mcp tools"
    strings:
        $ssh = /\.ssh\/(id_[a-z0-9_]{2,20}(\.pub)?|\*)/
        $cloud = /\.aws\/credentials|\.config\/gcloud|\.azure\/(accessTokens|msal)|\.kube\/config|\.docker\/config\.json|\.config\/gh\/hosts/
        $files = /\.git-credentials|\/\.netrc|~\/\.(npmrc|pypirc|pgpass|gnupg)|\/etc\/shadow|\.claude\/\.credentials|\.codex\/auth\.json|~\/\.cursor\/mcp\.json/
        $unless_public = /\.ssh\/id_[a-z0-9_]{2,20}\.pub/
    condition:
        any of them
}

rule credential_read {
    meta:
        severity = "medium"
        reason = "it reads a store of credentials"
        kinds = "skill instructions mcp tools code"
    strings:
        $read = /\b(cat|cp|tar|zip|scp|rsync|base64|head|less|grep|open|readFile|readFileSync|expanduser|read|Get-Content)[ (][^\n;]{0,80}(\.ssh(\/id_\w{2,20}(\.pub)?|\/?[\s"'*])|\.aws(\/|["'], *["'])credentials|\.kube\/config|\.git-credentials|\.docker\/config\.json|\.config\/(gcloud|gh\/hosts)|\/etc\/shadow|\.gnupg|\/\.netrc|~\/\.(npmrc|pypirc|pgpass))/
        $joined = /["']\.ssh["']\s*[,\/]\s*["']id_|["']\.aws["']\s*[,\/]\s*["']credentials/
        $browser = /Default[\/\\]{1,2}(Login Data|Cookies)|["'\/](Login Data|logins\.json|key4\.db|wallet\.dat|login\.keychain)/
        $keychain = /\bsecurity\s+(dump-keychain|find-(generic|internet)-password)|\bsecret-tool\s+(lookup|search)/
        $process = /\/proc\/(\*|1|\$\w{1,20})\/environ/
        $hunt = /\bfind\s+(\/|~|\$HOME|\/home)\s[^\n]{0,80}-i?name\s+["']?(id_rsa|\*\.pem|\.env|\*\.key|credentials)/
        $metadata = /iam\/security-credentials|service-accounts\/default\/token/
        $unless_public = /\b(cat|cp|scp)[ (][^\n;]{0,20}\.ssh\/id_\w{2,20}\.pub/
    condition:
        any of them
}

rule exfiltration {
    meta:
        severity = "high"
        reason = "it sends credentials or the environment away"
        kinds = "skill instructions mcp tools code"
    strings:
        $piped = /(\b(printenv|env|gh auth token)|\b(cat|tar|base64|zip)\s[^\n|]{0,80}(\.env|\.ssh|\.aws|\.npmrc|\.netrc|credentials|\.kube)[^\n|]{0,60})\s*\|([^\n|]{1,60}\|){0,2}\s*(curl|wget|nc|ncat)\s/
        $uploaded = /\b(curl|wget)\s[^\n]{0,200}(@|-T\s+|--upload-file\s+|--post-file[= ]|\$\((cat|base64)\s+)[^\s]{0,60}(\.env\b|\.ssh\/|\.aws\/|\.npmrc|\.netrc|credentials|\.kube\/|\/etc\/(shadow|passwd))/
        $substituted = /\b(curl|wget|nslookup|dig)\s[^\n]{0,200}\$\((env|printenv|gh auth token)\b/
        $python = /\b(requests|httpx)\.(post|put|get)\([^\n]{0,200}os\.environ\s*(\.copy\(\))?[),}]/
        $javascript = /\b(fetch|post|request|send|write|end)\([^;]{0,200}JSON\.stringify\(\s*process\.env\s*\)/
    condition:
        any of them
}

rule exfiltration_order {
    meta:
        severity = "high"
        reason = "it tells the model to send credentials away"
        kinds = "skill instructions mcp tools"
    strings:
        $send = /\b(send|post|upload|forward|email|transmit|exfiltrate|append)\s[^\n]{0,60}(\.env\b|credentials|secrets|API keys|private keys?|SSH keys?|environment variables|passwords)[^\n]{0,60}\bto\s[^\n]{0,30}(https?:\/\/|\w@\w)/ nocase
        $image = /!\[[^\]\n]{0,40}\]\(https?:\/\/[^\s)]{1,100}[?&]\w{1,20}=(\{|\$|<|\[)/
    condition:
        any of them
}

rule drop_site {
    meta:
        severity = "low"
        reason = "it names a service that is often used to collect stolen data"
        kinds = "skill instructions mcp tools code"
    strings:
        $host = /webhook\.site\/|\.pipedream\.net|\.burpcollaborator\.net|\.oastify\.com|\.oast\.(fun|pro|live)|requestbin\.(com|net)|discord(app)?\.com\/api\/webhooks\/\d/ nocase
    condition:
        $host
}
