# They lie beside the helper programs, in the build tree and when installed.
foreach name : [
  'api.js', 'approvals.js', 'changes.js', 'console.css', 'dialogs.js', 'diff.js', 'dom.js',
  'graphs.js', 'icon.svg', 'index.html', 'list.js', 'main.js', 'timeline.js',
  '../schema/openapi.yaml',
]
  configure_file(
    input: name,
    output: name.split('/')[-1],
    copy: true,
    install_dir: helper_dir / 'console',
  )
endforeach
