title: Codex
client: codex
policy:
  home: codex
keys:
  - name: CODEX_API_KEY
    also: OPENAI_API_KEY
    host: api.openai.com
    address: OPENAI_BASE_URL
    allow: ["@openai", "WEBSOCKET api.openai.com:443 /v1/responses"]
login:
  allow:
    - GET,POST auth.openai.com:443 /oauth/** /api/accounts/**
    - GET,POST,WEBSOCKET chatgpt.com:443 /backend-api/codex/**
    - GET chatgpt.com:443 /backend-api/**
  callback: 1455
settings:
  - file: .codex/config.toml
    drop: [sandbox_workspace_write, default_permissions, permissions, notify]
    keep: [model, model_reasoning_effort, notice, tui, projects/$WORKSPACE/trust_level]
    servers: mcp_servers
    set: >-
      {"sandbox_mode": "danger-full-access", "check_for_update_on_startup": false,
       "cli_auth_credentials_store": "file", "analytics": {"enabled": false},
       "features": {"plugins": false, "apps": false, "daemon_auto_start": false,
                    "daemon_updates": false, "in_app_updates": false}}
  - {file: .codex/config.toml, with: address, set: '{"openai_base_url": "$ADDRESS"}'}
  # Only `codex exec` reads the variable.
  - {file: .codex/auth.json, with: key, take: [], set: '{"auth_mode": "apikey", "OPENAI_API_KEY": "$KEY"}'}
fleeting: [.codex/skills/.system, .codex/.sandbox_migration, .codex/installation_id, .codex/.tmp]
