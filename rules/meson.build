# Like the presets, they lie beside the helper programs, where no grant can make them writable.
foreach name : ['credentials', 'destructive', 'download', 'hidden', 'instructions', 'secrets']
  configure_file(
    input: name + '.yar',
    output: name + '.yar',
    copy: true,
    install_dir: helper_dir / 'rules',
  )
endforeach
