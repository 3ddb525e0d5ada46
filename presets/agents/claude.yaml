title: Claude Code
client: claude
policy:
  home: claude
  env:
    pass: [ANTHROPIC_MODEL, ANTHROPIC_DEFAULT_*, CLAUDE_CODE_MAX_OUTPUT_TOKENS, MAX_THINKING_TOKENS]
    set:
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: 1
      DISABLE_AUTOUPDATER: 1
      IS_SANDBOX: 1
keys:
  - {name: ANTHROPIC_API_KEY, host: api.anthropic.com, address: ANTHROPIC_BASE_URL, allow: ["@anthropic"]}
  - {name: ANTHROPIC_AUTH_TOKEN, host: api.anthropic.com, address: ANTHROPIC_BASE_URL, allow: ["@anthropic"]}
  - {name: CLAUDE_CODE_OAUTH_TOKEN, host: api.anthropic.com, address: ANTHROPIC_BASE_URL, allow: ["@anthropic"]}
allow:
  - GET,HEAD api.anthropic.com:443 /api/**
  - GET platform.claude.com:443 /v1/oauth/hello
login:
  allow:
    - "@anthropic"
    - POST platform.claude.com:443 /v1/oauth/token
    - POST api.anthropic.com:443 /api/oauth/**
  advice: "`claude setup-token` gives a CLAUDE_CODE_OAUTH_TOKEN, which stays outside"
settings:
  - file: .claude/settings.json
    drop: [apiKeyHelper, awsAuthRefresh, awsCredentialExport, otelHeadersHelper, sandbox]
    keep: [model, theme, effortLevel, skipDangerousModePermissionPrompt]
    set: '{"sandbox": {"enabled": false}}'
  - file: .claude.json
    take: [mcpServers, theme, editorMode, projects/$WORKSPACE/mcpServers, projects/$WORKSPACE/hasTrustDialogAccepted]
    keep: [oauthAccount, userID, theme, hasCompletedOnboarding, projects/$WORKSPACE/hasTrustDialogAccepted]
    servers: mcpServers
  # It knows a key that the user has agreed to by its end, and the placeholder is new each time.
  - file: .claude.json
    with: key
    set: '{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["$KEY_END"]}}'
fleeting: [.claude/plugins/store]
