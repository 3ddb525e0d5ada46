foreach name : ['claude', 'codex', 'gemini', 'opencode']
  configure_file(
    input: name + '.yaml',
    output: name + '.yaml',
    copy: true,
    install_dir: helper_dir / 'presets/agents',
  )
endforeach
