# They lie beside the helper programs, in the build tree and when installed.
foreach name : ['inspect.js', 'quickjs.mjs', 'realm.js', 'typescript.cjs', 'v8.cjs', 'wasi.cjs']
  configure_file(input: name, output: name, copy: true, install_dir: helper_dir / 'runtimes')
endforeach
