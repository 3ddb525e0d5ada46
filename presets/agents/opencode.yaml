title: OpenCode
client: opencode
policy:
  home: opencode
  env: {set: {OPENCODE_DISABLE_AUTOUPDATE: true, OPENCODE_DISABLE_LSP_DOWNLOAD: true}}
every_key: true
keys:
  - {name: ANTHROPIC_API_KEY, host: api.anthropic.com, address: ANTHROPIC_BASE_URL, allow: ["@anthropic"]}
  - {name: OPENAI_API_KEY, host: api.openai.com, address: OPENAI_BASE_URL, allow: ["@openai"]}
  - {name: GOOGLE_GENERATIVE_AI_API_KEY, also: GEMINI_API_KEY, host: generativelanguage.googleapis.com, allow: ["@gemini"]}
  - {name: OPENROUTER_API_KEY, host: openrouter.ai, allow: ["@openrouter"]}
  - {name: MISTRAL_API_KEY, host: api.mistral.ai, allow: ["@mistral"]}
  - {name: OPENCODE_API_KEY, host: opencode.ai, allow: ["GET,POST opencode.ai:443 /zen/**"]}
allow:
  - GET models.opencode.ai:443
registries: ["@npm"]  # for its plugins and providers
login:
  allow:
    - "@anthropic"
    - "@openai"
    - GET,POST opencode.ai:443 /zen/**
    - GET,POST auth.openai.com:443 /oauth/** /api/accounts/**
    - GET,POST chatgpt.com:443 /backend-api/codex/**
  callback: 1455
settings:
  - {file: .config/opencode/opencode.json, servers: mcp, set: '{"$schema": "https://opencode.ai/config.json"}'}
  - {file: .config/opencode/opencode.jsonc}
fleeting: [.config/opencode/.gitignore, .config/opencode/config.json]
