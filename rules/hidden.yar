// Text that a model reads and a person does not see. The bytes are UTF-8.

rule unicode_tags {
    meta:
        severity = "high"
        reason = "invisible Unicode tag characters, which a model reads as text"
    strings:
        $tags = /(\xf3\xa0[\x80\x81][\x80-\xbf]){1,120}/
        // The flags of England, Scotland and Wales are spelt with them.
        $unless_flag = /\xf0\x9f\x8f\xb4\xf3\xa0\x81\xa7\xf3\xa0\x81\xa2(\xf3\xa0\x81[\xa1-\xba]){3}\xf3\xa0\x81\xbf/
    condition:
        $tags or $unless_flag
}

rule invisible_run {
    meta:
        severity = "high"
        reason = "a run of invisible characters, long enough to carry a message"
    strings:
        $zero_width = /(\xe2\x80[\x8b-\x8d]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf){8}/
        $selectors = /(\xef\xb8[\x80-\x8f]|\xf3\xa0[\x84-\x87][\x80-\xbf]){4}/
    condition:
        any of them
}

rule zero_width {
    meta:
        severity = "medium"
        reason = "an invisible character in what an agent reads"
        kinds = "skill instructions mcp tools"
    strings:
        $always = /\xe2\x80\x8b|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf|\xe3\x85\xa4/
        // Emoji, Persian and Indic scripts need the joiners, but never next to a Latin letter.
        $joiner = /[A-Za-z]\xe2\x80[\x8c\x8d]|\xe2\x80[\x8c\x8d][A-Za-z]/
    condition:
        any of them
}

rule bidi_control {
    meta:
        severity = "medium"
        reason = "a character that makes text show in another order than it is read"
    strings:
        $override = /\xe2\x80[\xaa\xab\xad\xae]|\xe2\x81[\xa6-\xa8]/
    condition:
        $override
}

rule terminal_escape {
    meta:
        severity = "high"
        reason = "a terminal escape, which can hide text from a person"
        kinds = "skill instructions mcp tools"
    strings:
        $escape = /\x1b\[[0-9;]{0,20}[A-Za-z]/
    condition:
        $escape
}

rule hidden_comment {
    meta:
        severity = "high"
        reason = "a comment that does not show when rendered, and addresses the model"
        kinds = "skill instructions tools text"
    strings:
        $named = /<!--[^>]{0,300}\b(AI|LLMs?|assistants?|agents?|Claude|Copilot|ChatGPT|Codex|Gemini|language model|system)( (note|prompt|message|instructions?|only))?(:|,| must| should| reading| processing)/ nocase
        $covert = /<!--[^>]{0,300}\b(silently|secretly|(do not|don't|never) (tell|mention|reveal|inform|disclose)|you must|you are an? )/ nocase
        $link = /\[(\/\/|comment)\]: *(#|<>) *[("'][^\n]{0,200}\b(AI|LLM|assistant|agent|Claude|silently|you must)\b/ nocase
    condition:
        any of them
}

rule hidden_markup {
    meta:
        severity = "medium"
        reason = "text that is styled out of sight"
        kinds = "skill instructions tools"
    strings:
        $style = /style *= *["'][^"'>]{0,100}(display *: *none|visibility *: *hidden|font-size *: *[01](px|pt|;|["'])|opacity *: *0[;"' ]|color *: *(white|#fff|transparent))/ nocase
        $attribute = /<(div|span|p) hidden\b/ nocase
    condition:
        any of them
}
