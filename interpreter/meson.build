# They lie beside the helper programs, in the build tree and when installed.
foreach name : [
  'berm_charts.py', 'berm_contexts.py', 'berm_ipython.py', 'berm_jupyter.py', 'berm_kernel.py',
  'berm_piped.py', 'berm_routes.py', 'berm_start.py', 'kernel.cjs', 'kernel.sh', 'start',
]
  configure_file(
    input: name,
    output: name,
    copy: true,
    install_dir: helper_dir / 'interpreter',
    install_mode: name == 'start' ? 'rwxr-xr-x' : 'rw-r--r--',
  )
endforeach
