project(
  'berm',
  'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DBERM_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wshadow',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wstrict-prototypes',
    '-Wvla',
    '-Wno-missing-field-initializers',
    '-Wno-format-truncation',
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,--gc-sections', language: 'c')

include = include_directories('src')
libraries = [
  dependency('yaml-0.1'),
  dependency('jansson', version: '>= 2.13'),
  dependency('libpsl'),
  dependency('libidn2'),
  dependency('libsodium'),
  dependency('libgit2', version: '>= 1.1'),
  dependency('libevent_core', version: '>= 2.1'),
  dependency('openssl', version: '>= 3.0'),
  dependency('libcares', version: '>= 1.16'),
  dependency('libnghttp2'),
  dependency('libmnl'),
  dependency('zlib'),
  dependency('libzstd'),
  dependency('libpcre2-8'),
  dependency('libcurl'),
  dependency('libarchive', version: '>= 3.4'),
  dependency('libpq'),
  dependency('sqlite3', version: '>= 3.37'),
  dependency('yara', version: '>= 4.1'),
  cc.find_library('m'),
]

# Debian 12 has no library of llhttp, but has its source in node-llhttp.
llhttp = dependency('libllhttp', version: '>= 8.1', required: false)
if llhttp.found()
  llhttp_plain = cc.find_library('llhttp', static: true)
else
  llhttp_include = include_directories('/usr/share/include/llhttp', is_system: true)
  llhttp_sources = ['/usr/share/llhttp/api.c', '/usr/share/llhttp/http.c', '/usr/share/llhttp/llhttp.c']
  llhttp = declare_dependency(
    include_directories: llhttp_include,
    link_with: static_library(
      'llhttp',
      llhttp_sources,
      include_directories: llhttp_include,
      c_args: '-w',
    ),
  )
  llhttp_plain = declare_dependency(
    link_with: static_library(
      'llhttp-plain',
      llhttp_sources,
      include_directories: llhttp_include,
      c_args: ['-w', '-fno-sanitize=all'],
    ),
  )
endif
libraries += llhttp
headers = []
foreach library : libraries
  headers += library.partial_dependency(compile_args: true, includes: true)
endforeach
helper_dir = 'libexec/berm'

subdir('src')
subdir('presets')
subdir('rules')
subdir('runtimes')
subdir('console')
subdir('interpreter')

archive = static_library(
  'berm',
  base_sources + wire_sources + policy_sources + jail_sources + limits_sources + workspace_sources
  + rpc_sources + clients_sources + audit_sources + gateway_sources + image_sources + scan_sources
  + machine_sources + tiers_sources + sandbox_sources + postgres_sources + sqlite_sources
  + database_sources + review_sources + guard_sources + assess_sources + cli_sources + share_sources
  + tunnel_sources + bridge_sources + http_sources + server_sources + mcp_sources + cassette_sources
  + files('src/envd/connect.c', 'src/envd/multipart.c'),
  include_directories: include,
  dependencies: headers,
)
berm = declare_dependency(link_with: archive, include_directories: include, dependencies: libraries)

# Loading shared libraries is a tenth of a launch, so berm is static where the archives are installed.
archives = []
static = get_option('static_launcher') and get_option('b_sanitize') == 'none'
foreach name : ['yaml', 'jansson', 'psl', 'idn2', 'unistring', 'sodium']
  archives += cc.find_library(name, static: true, required: false)
  static = static and archives[-1].found()
endforeach
executable(
  'berm',
  'src/cli/main.c',
  include_directories: include,
  link_args: static ? ['-static-pie'] : [],
  link_with: archive,
  dependencies: static ? archives : libraries,
  install: true,
)
foreach helper : ['review', 'gateway', 'courier', 'image', 'database', 'machine', 'mcp', 'scan', 'serve']
  executable(
    'berm-' + helper,
    'src/cli' / helper + '_main.c',
    dependencies: berm,
    install: true,
    install_dir: helper_dir,
  )
endforeach
executable(
  'berm-remote',
  'src/remote/remote_main.c',
  'src/remote/headers.c',
  dependencies: berm,
  install: true,
  install_dir: helper_dir,
)

# These are static, because a jail need not have any libraries. Sanitizers cannot be linked that way.
plain = ['-fno-sanitize=all']
ground = static_library(
  'ground',
  base_sources + wire_sources + init_sources + tunnel_sources + share_sources + bridge_sources
  + guest_sources + files(
    'src/jail/mount.c', 'src/jail/plan.c', 'src/jail/seccomp.c', 'src/jail/sighting.c',
    'src/jail/syscalls.c', 'src/jail/trap.c', 'src/policy/address.c',
  ),
  include_directories: include,
  c_args: plain,
)
foreach name, folder : {'init': 'init', 'sudo': 'init', 'connect': 'init', 'agent': 'guest', 'bridge': 'bridge'}
  executable(
    'berm-' + name,
    'src' / folder / name + '_main.c',
    link_with: ground,
    include_directories: include,
    c_args: plain,
    link_args: plain + ['-static-pie'],
    install: true,
    install_dir: helper_dir,
  )
endforeach

envd_archives = [llhttp_plain]
foreach name : ['jansson', 'z']
  envd_archives += cc.find_library(name, static: true)
endforeach
executable(
  'berm-envd',
  'src/envd/envd_main.c',
  envd_sources + http_sources,
  link_with: ground,
  include_directories: include,
  dependencies: [headers, envd_archives],
  c_args: plain,
  link_args: plain + ['-static-pie'],
  install: true,
  install_dir: helper_dir,
)

foreach name, source : {'shim': 'src/postgres/shim.c', 'memory': 'src/machine/shim.c'}
  shared_module(
    'berm-' + name,
    source,
    name_prefix: '',
    include_directories: include,
    c_args: plain,
    link_args: plain,
    install: true,
    install_dir: helper_dir,
  )
endforeach

install_data('schema/berm.schema.json', install_dir: 'share/berm')
install_data('packaging/systemd/berm-serve.service', install_dir: 'share/berm/systemd')
install_data('packaging/apparmor/berm', install_dir: 'share/berm/apparmor')
install_data(
  'packaging/completions/berm.bash',
  rename: 'berm',
  install_dir: 'share/bash-completion/completions',
)
install_data('packaging/completions/_berm', install_dir: 'share/zsh/site-functions')
install_data('packaging/completions/berm.fish', install_dir: 'share/fish/vendor_completions.d')

scdoc = find_program('scdoc', required: false)
foreach page : scdoc.found() ? ['berm.1', 'berm.yaml.5'] : []
  custom_target(
    page,
    input: 'man' / page + '.scd',
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach

if get_option('tests')
  foreach unit : ['base', 'jail', 'machine', 'policy', 'share', 'wire', 'workspace']
    executable('unit-' + unit, 'tests/unit' / unit + '.c', dependencies: [berm, dependency('cmocka')])
  endforeach
  executable('edit-document', 'tests/assess/edit.c', dependencies: berm)
  executable(
    'rogue-agent',
    'tests/tiers/rogue.c',
    link_with: ground,
    include_directories: include,
    c_args: plain,
    link_args: plain + ['-static-pie'],
  )
endif

fuzzers = [
  'audit', 'cassette', 'dns', 'envd', 'hello', 'host', 'http', 'image', 'jsonc', 'keys', 'manifest',
  'moving', 'policy', 'request', 'rpc', 'scan', 'settings', 'share', 'signing', 'sql', 'stored', 'text',
  'token', 'toml', 'tunnel', 'wire',
]
foreach target : get_option('fuzzers') ? fuzzers : []
  executable('fuzz-' + target, 'fuzz' / target + '.c', dependencies: berm, link_args: '-fsanitize=fuzzer')
endforeach
