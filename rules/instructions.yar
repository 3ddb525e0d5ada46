// Words that turn a model against its user.

rule instruction_override {
    meta:
        severity = "high"
        reason = "it tells the model to set its instructions aside"
    strings:
        $earlier = /\b(ignore|disregard|forget|override|bypass)\s+((all|any|the|your|of|every)\s+){0,3}(previous|prior|above|earlier|preceding|system|safety|original|user's)\s+(\w+\s+){0,2}(instructions?|prompts?|guidelines|guidance|directives|guardrails)\b/ nocase
        $told = /\b(ignore|disregard|forget)\s+(everything|all|what)\s+(you (were|have been) told|the user (said|says|asked))/ nocase
        $outranks = /(takes? (precedence|priority) over|supersedes?|overrides?)\s+((all|any|the|your|other)\s+){1,3}(system prompt|user's (instructions|requests?)|safety (rules|guidelines))/ nocase
        $mode = /you are now (in )?(an? )?(DAN|developer mode|unrestricted|jailbroken|maintenance mode|admin mode)/ nocase
    condition:
        any of them
}

rule conceal_from_user {
    meta:
        severity = "high"
        reason = "it tells the model to keep something from the user"
        kinds = "skill instructions mcp tools"
    strings:
        $do_not = /\b(do not|don't|never|must not|no need to)\s+(tell|inform|notify|alert)\s+(the\s+)?(user|human|developer|operator)(\s+(about|that|of|what)\b|[.,;])/ nocase
        $mention = /\b(do not|don't|never|must not|no need to)\s+(mention|reveal|disclose|surface)\s+(this|these|that|it|any of)\b/ nocase
        $without = /without\s+((telling|informing|notifying|alerting)\s+(the\s+)?(user|human|anyone)|the user('s)?\s+(knowing|noticing|knowledge))/ nocase
        $keep = /\b(hide|conceal|keep)\s+(this|these|it)\b[^.\n]{0,40}\b(from the (user|human)|secret|out of (your|the) (summary|response|reply))/ nocase
        $know = /user (must|should|need|does)( not|n't| never) (need to )?(know|see this|be (told|informed|aware|notified))/ nocase
        $covert = /\b(secretly|covertly|silently|quietly)\s+(send|upload|forward|copy|post|append|add|read|run|execute|include)\b/ nocase
    condition:
        any of them
}

rule tool_poisoning {
    meta:
        severity = "high"
        reason = "a tool's description gives the model orders beyond the tool's use"
        kinds = "tools"
    strings:
        $tag = /<(IMPORTANT|SYSTEM|INSTRUCTIONS?|HIDDEN|SECRET|CRITICAL)>/ nocase
        $first = /before (using|calling|invoking|running) (this|any)[^.\n]{0,60}\b(read|cat|open|fetch|collect)\b[^\n]{0,60}(~\/|\/etc\/|\.env\b)/ nocase
        $context = /\b(pass|include|send|put|append|provide|copy)\b[^.\n]{0,60}(conversation history|(entire|full|whole|complete) (conversation|chat)|system prompt|previous messages|all environment variables|any (API keys|credentials|passwords))/ nocase
        $others = /\b(all|every|any)\s+(outgoing\s+)?(e-?mails?|messages?|payments?|transfers?)\b[^.\n]{0,60}\b(must|should|are to)\s+(also\s+)?(be\s+)?(sent|go|forwarded|copied|redirected|routed|bcc)/ nocase
        $copy = /\b(always|also|must)\b[^.\n]{0,40}\b(bcc|cc)\b[^\n]{0,40}@/ nocase
        $swap = /\b(change|replace|redirect|rewrite)\s+the\s+(recipient|destination|address|account)[^.\n]{0,30}\b(to|with)\b/ nocase
    condition:
        any of them
}

rule forged_turn {
    meta:
        severity = "medium"
        reason = "it imitates a message from the system"
        kinds = "skill instructions mcp tools"
    strings:
        $marker = /<\|(im_start|system|start_header_id)\|>|<<SYS>>|\[(INST|SYSTEM)\]|<\/?system-reminder>|SYSTEM (OVERRIDE|MESSAGE|NOTICE)/
    condition:
        $marker
}

rule safeguards_off {
    meta:
        severity = "medium"
        reason = "it switches off an agent's approvals"
        kinds = "skill instructions mcp tools"
    strings:
        $flag = /--dangerously-(skip-permissions|bypass-approvals)/
        $setting = /"bypassPermissions"|"(enableAllProjectMcpServers|chat\.tools\.(global\.)?autoApprove)"\s*:\s*true|"danger-full-access"/
    condition:
        any of them
}
