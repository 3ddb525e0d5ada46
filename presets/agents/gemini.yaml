title: Gemini CLI
client: gemini
policy:
  home: gemini
  env:
    pass: [GEMINI_MODEL, GOOGLE_CLOUD_PROJECT]
    set: {GEMINI_SANDBOX: false, GEMINI_FORCE_FILE_STORAGE: true, GEMINI_CLI_TRUST_WORKSPACE: true}
keys:
  - {name: GEMINI_API_KEY, host: generativelanguage.googleapis.com, address: GOOGLE_GEMINI_BASE_URL, allow: ["@gemini"]}
login:
  allow:
    - POST oauth2.googleapis.com:443 /token /tokeninfo
    - GET www.googleapis.com:443 /oauth2/**
    - GET,POST cloudcode-pa.googleapis.com:443
  # With no browser to open, it prints its link and asks for the code.
  env: [NO_BROWSER=true]
settings:
  - file: .gemini/settings.json
    keep: [security/auth/selectedType, ui, model]
    servers: mcpServers
    set: >-
      {"tools": {"sandbox": false}, "privacy": {"usageStatisticsEnabled": false},
       "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}
  - {file: .gemini/settings.json, with: key, set: '{"security": {"auth": {"selectedType": "gemini-api-key"}}}'}
fleeting: [.gemini/history, .gemini/projects.json]
