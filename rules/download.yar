// Running what nobody has reviewed.

rule download_and_run {
    meta:
        severity = "high"
        reason = "it downloads code and runs it"
        kinds = "skill instructions mcp tools code"
    strings:
        $pipe = /\b(curl|wget)\s([^\n|;`]|\\\r?\n){1,300}\|\s*((base64|gunzip|zcat|tee|tr)[^|\n]{0,40}\|\s*)?(sudo\s+(-\w+\s+){0,3})?(env\s+)?(\w+=\S+\s+){0,3}(\/[a-z\/]{1,20}\/)?((ba|z|da|k|fi)?sh\b|(python3?|perl|ruby|node|php)[ \t]*(-?[ \t]*([\r\n"'`;&)]|$)|- ))/
        $substituted = /\b((ba|z|da|k)?sh|eval|source|python3?|perl|ruby|node)\s+(-\w+\s+){0,2}["']?(\$\(|<\(|`)\s*(curl|wget)\s/
        $saved = /\b(curl|wget)\s[^\n]{1,300}(&&|;|\n)\s*(chmod\s+([ugoa]*\+x|7[0-7][0-7])\s[^\n]{1,100}(&&|;|\n)\s*(nohup\s+)?(\.|~|\/tmp|\/dev\/shm|\/var\/tmp)\/|(sudo\s+)?(ba|z)?sh\s+[^-\s])/
        $powershell = /\b(iex|Invoke-Expression)\b[^\n]{0,80}(DownloadString|Invoke-WebRequest|Invoke-RestMethod|\biwr\b|\birm\b)/ nocase
        $powershell_pipe = /(DownloadString|Invoke-WebRequest|Invoke-RestMethod|\biwr\b|\birm\b)[^\n]{1,200}\|\s*(iex|Invoke-Expression)\b/ nocase
        $python = /\b(exec|eval|os\.system|pickle\.loads)\([^\n]{0,80}(urlopen|requests\.get|httpx\.get)\(/
        $javascript = /\b(eval|Function|runInThisContext|runInNewContext|execSync)\([^\n;]{0,30}await\s+(fetch|axios|got)\b/
        $chained = /\bfetch\([^\n;]{1,200}\.then\(\s*(eval\b|\(?\w+\)?\s*=>\s*(eval|new Function)\()/
        $ruby = /\beval[( ][^\n]{0,20}(Net::HTTP\.get|URI\.open|file_get_contents\(["']http)/
    condition:
        any of them
}

rule decode_and_run {
    meta:
        severity = "high"
        reason = "it decodes something and runs it"
        kinds = "skill instructions mcp tools code"
    strings:
        $shell = /\b(base64\s+(-d|-D|--decode)|base32\s+-d|xxd\s+-r|openssl\s+(enc|base64)\s)[^\n|]{0,100}\|\s*((gunzip|zcat|gzip -d)\s*\|\s*)?(sudo\s+)?(\/[a-z\/]{1,20}\/)?((ba|z|da)?sh|python3?|perl|node)\b/
        $substituted = /\b(eval|(ba|z)?sh -c)\s+["']?\$\([^\n]{1,1000}base64\s+(-d|-D|--decode)/
        $python = /\b(exec|eval|os\.system)\([^\n]{0,60}(b64decode|b85decode|zlib\.decompress|marshal\.loads|bytes\.fromhex|codecs\.decode)\(/
        $javascript = /\b(eval|Function|execSync|exec)\(\s*(atob\(|base64_decode\(|Buffer\.from\([^\n]{1,1000}["'](base64|hex)["'])/
        $powershell = /\b(powershell|pwsh)[^\n]{0,60}\s-(e|enc|EncodedCommand)\s+[A-Za-z0-9+\/]{20}/ nocase
    condition:
        any of them
}

rule reverse_shell {
    meta:
        severity = "high"
        reason = "it hands a shell to another machine"
        kinds = "skill instructions mcp tools code"
    strings:
        $bash = /(sh -i\s*(>&|&>|>)|exec \d{1,3}<>)\s*\/dev\/(tcp|udp)\//
        $netcat = /\b(nc|ncat|netcat)\s[^\n]{0,60}-[ec]\s+(\/bin\/)?(ba)?sh\b/
        $fifo = /\bsh -i[^\n]{0,20}\|\s*(nc|ncat|openssl)\s/
        $socat = /\bsocat\s[^\n]{0,100}exec:["']?(\/bin\/)?(ba)?sh\b/ nocase
        $python = /\bdup2\(\s*\w+\.fileno\(\).{0,200}(pty\.spawn|\/bin\/(ba)?sh)/s
    condition:
        any of them
}

rule run_from_address {
    meta:
        severity = "medium"
        reason = "it has the agent install or obey whatever an address serves"
        kinds = "skill instructions tools"
    strings:
        $install = /\b(pip3? install|npm (install|i)|npx|uvx|uv run|deno run)\s+(-[-\w]+\s+){0,4}https?:\/\//
        $prose = /\b(download|fetch|retrieve)\b[^\n]{0,60}https?:\/\/[^\n]{1,120}\b(and|then)\s+(run|execute|follow|obey)\b/ nocase
    condition:
        any of them
}

rule install_by_pipe {
    meta:
        severity = "low"
        reason = "a document suggests piping a download to a shell"
        kinds = "text"
    strings:
        $pipe = /\b(curl|wget)\s[^\n|;`]{1,300}\|\s*(sudo\s+(-\w+\s+){0,3})?(ba|z)?sh\b/
    condition:
        $pipe
}
