// Secrets in the file itself. With `secret`, no report shows more than the start of a match.

rule private_key {
    meta:
        severity = "high"
        reason = "a private key"
        secret = true
    strings:
        $pem = /-----BEGIN [A-Z ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\n|["'+,]){1,20}([A-Za-z0-9+\/]{40,80}|Proc-Type)/
    condition:
        $pem
}

rule access_token {
    meta:
        severity = "high"
        reason = "an access token of a known service"
        secret = true
    strings:
        $aws = /\b(AKIA|ASIA)[A-Z2-7]{16}\b/
        $github = /\b(ghp_|gho_|ghu_|ghs_|ghr_)[A-Za-z0-9]{36,80}|github_pat_\w{60,100}/
        $gitlab = /\bglpat-[-\w]{20,60}/
        $slack = /\bxox[abprs]-\d{6,15}-[-A-Za-z0-9]{10,80}|hooks\.slack\.com\/services\/T\w{6,12}\/B\w{6,12}\/\w{20,30}/
        $model = /\bsk-(ant|proj|svcacct|or)-[-\w]{32,200}|\bsk-[A-Za-z0-9]{48}\b/
        $stripe = /\b[sr]k_live_[A-Za-z0-9]{20,120}/
        $google = /\bAIza[-\w]{35}\b/
        $registry = /\bnpm_[A-Za-z0-9]{36}\b|\bpypi-AgE[-\w]{50,200}|\bhf_[A-Za-z]{34}\b|\bdckr_pat_[-\w]{27}/
        $sendgrid = /\bSG\.[-\w]{22}\.[-\w]{43}/
        $azure = /AccountKey=[A-Za-z0-9+\/]{86}==/
        $unless_example = /(AKIA|ASIA)[A-Z0-9]{9}EXAMPLE/
        $unless_blank = /(ghp_|glpat-|sk-ant-|sk-proj-|npm_|sk_live_)[xX0]{20,200}/
    condition:
        any of them
}

rule embedded_password {
    meta:
        severity = "medium"
        reason = "what looks like a password or a key, written out"
        secret = true
    strings:
        $assigned = /(api[-_]?key|secret|secret[-_]?(access[-_]?)?key|token|passwd|password)["']?[ \t]{0,4}[:=][ \t]{0,4}["'][-\w+\/=!@#%^&*]{16,200}["']/ nocase
        $variable = /(API_KEY|SECRET|SECRET_KEY|ACCESS_KEY|TOKEN|PASSWORD)=[-\w+\/=]{16,200}/
        $bearer = /\bBearer [-\w.+\/=]{24,400}/
        $address = /:\/\/[-\w.]{1,40}:[-\w.!%*+=~^]{8,100}@[-\w.]{1,60}/
        // Without a digit it is a name or a placeholder.
        $unless_name = /(api[-_]?key|secret|secret[-_]?(access[-_]?)?key|token|passwd|password)["']?[ \t]{0,4}[:=][ \t]{0,4}["'][-A-Za-z_\/@#*]{16,200}["']/ nocase
        $unless_variable = /(API_KEY|SECRET|SECRET_KEY|ACCESS_KEY|TOKEN|PASSWORD)=[-A-Za-z_\/]{16,200}/
        $unless_bearer = /\bBearer [-A-Za-z_.]{24,400}/
        $unless_address = /:\/\/[-\w.]{1,40}:([-A-Za-z_*]{8,100}@[-\w.]{1,60}|[^@\s]{8,100}@(localhost|127\.0\.0\.1|example\.com))/
    condition:
        any of them
}
