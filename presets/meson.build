# They lie beside the helper programs, in the build tree and when installed, where no grant can
# make them writable.
foreach name : [
  'anthropic', 'apt', 'conda', 'crates', 'gemini', 'github', 'go', 'maven', 'mistral', 'npm',
  'openai', 'openrouter', 'pypi',
]
  configure_file(
    input: name + '.yaml',
    output: name + '.yaml',
    copy: true,
    install_dir: helper_dir / 'presets',
  )
endforeach
subdir('agents')
configure_file(
  input: 'replay.rules',
  output: 'replay.rules',
  copy: true,
  install_dir: helper_dir / 'presets',
)
