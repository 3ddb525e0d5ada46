berm.yaml(5)

# NAME

berm.yaml - what a berm sandbox may see and use

# DESCRIPTION

The policy is merged from layers, of which the later wins: the profile,
_$XDG_CONFIG_HOME/berm/policy.yaml_, the workspace's _berm.yaml_, *--policy*, and
flags. Lists add up, and an empty list of grants clears those before it.

The workspace's file can only tighten until *berm trust* has accepted it.
Nothing loosens _/etc/berm/policy.yaml_.

# KEYS

*version*
	1.

*profile*
	*dev*, the default, limits memory, processes and disk so that the host stays
	usable. *strict* gives 2 CPUs, 512M, 256 processes, 1G of disk and 60
	seconds, a small /tmp without programs, no toolchains, caches or named home, and
	*audit: files*. It takes the strongest tier that works, and needs hard limits.

*tier*
	*process* shares the host's kernel. *gvisor* and *microvm* have one of their
	own. *wasm* and *js* run one module or script. A key that the tier cannot
	enforce stops the launch. In the ceiling this is a least tier.

*image*
	The name of an image, to use in place of the host's system.

*home*
	The name of a home that lasts from run to run in this workspace.

*databases*
	The databases of which it gets a branch. _name_:ro is for reading only.

*caches*
	*false* keeps out the host's package caches, which are otherwise shown
	copy-on-write.

*filesystem.read*, *filesystem.write*
	Host paths to show read-only, or to write straight to without review. They
	may start with ~/, and are otherwise relative to the workspace.

*filesystem.hide*
	Patterns of paths that are absent inside, as in _.gitignore_. Absolute ones
	reach outside the workspace. _.env_ files at its top are hidden already.

*filesystem.protect*
	Patterns of more paths that *berm apply* holds back.

*env.pass*, *env.set*
	A list of variables to pass in, and a mapping of variables to set.

*network.allow*, *network.ask*, *network.deny*
	Lists of rules, see below. Deny beats ask, ask beats allow, and what no rule
	allows is denied. Ask holds the request until a person answers.

*network.unlisted*
	*ask* asks about a host that no rule names, instead of *deny*.

*network.hosts*
	A mapping of names to pinned addresses, which may be loopback or private.

*network.ca*
	Files with more root certificates, trusted upstream and inside.

*network.publish*
	_port_ or _port_:_inner_, to offer on the host's loopback.

*network.tproxy*
	*false* does without nftables, as on a kernel that lacks it.

*secrets*
	A mapping of variables to secrets, see below.

*ssh.keys*
	Keys of your ssh-agent that it may use: _.pub_ files or fingerprints.

*commands.ask*, *commands.deny*
	Patterns of command lines that need approval or are refused, in which \* is
	any text. They are a guard rail, not a boundary.

*preset*
	What an agent needs, as a layer below your own policy: *claude*, *codex*,
	*gemini*, *opencode*, one of your own, or *none*. Under the *dev* profile,
	*run* takes the one that has its command's name.

*mcp*
	MCP servers by name, which are offered inside as /run/berm-mcp/_name_ and run
	in sandboxes of their own. Each has a *command*, or a *url* with its *token*
	and *headers*, and may have a *workspace* and a *dir*. Its other keys are its
	policy.

*tools.allow*, *tools.ask*, *tools.deny*
	Rules for calls to a guarded server: a tool's name, then conditions
	._argument_=_pattern_ or ._argument_!=_pattern_, and in *tools.allow* the
	budgets calls=_n_ and rate=_n_. Without *tools.allow*, all tools are allowed.

*limits.calls*
	Calls to a guarded server in any one minute.

*scan.gate*
	*high*, *medium* or *low* refuses code in which the scanner finds something
	that severe. The default is *off*.

*scan.rules*, *scan.suppress*
	More files of rules, and findings to leave out: a rule, and optionally a
	pattern of paths.

*approvals.timeout*
	After how long no answer is a denial: 120s, or *none*.

*audit.level*
	*commands*, *files* to add each open, or *syscalls* to add every call.

*audit.retain*
	How long a log is kept after its last event: 90d, or *none* for ever.

*audit.sinks*
	Where the log is copied: *syslog*, *journald*, syslog://_host_:_port_, or the
	URL of an OTLP collector.

*alerts*
	A mapping of detectors to a response, a threshold or both: deletion: pause 20.
	The detectors are *syscall*, *mount*, *blocked*, *protected*, *deletion*,
	*cpu*, *upload*, *time*, *endpoint*, *creep*, *tool*, *pin* and *calls*.
	The responses are *off*,
	*log*, *notify*, *pause* and *kill*.

*notify.desktop*, *notify.webhook*
	Where approvals and alerts are announced: *auto* or *never*, and URLs.

*replay.normalise*
	What may differ in a replayed request: *ignore*, *id* or *unordered* with a
	PCRE2 pattern, or *ignore-key* or *id-key* with a name. Ids are mapped into the replies.

*devices*, *sockets*
	Single devices and unix sockets to let in.

*nesting*
	*true* lets tools inside make their own sandboxes. It exposes more of the
	kernel.

*landlock*
	*required*, or *best-effort* to run on a kernel without it.

*limits.cpus*, *limits.memory*, *limits.processes*, *limits.disk*, *limits.time*
	Such as 0.5, 512M, 256, 10G and 1h30m, or *none*.

*limits.idle*
	How long a created sandbox stays up with no process in it; 30m.

*limits.upload*, *limits.download*, *limits.requests*
	Sizes for the whole run, and requests in any one minute.

*limits.enforce*
	*best-effort*, or *hard* to refuse to run without a cgroup.

# RULES

```
[METHOD,...] HOST[:PORT,...] [/PATH...] [OPTION...]
```

A host is a name, \*.name, an address or a range. Without a port, a rule allows
80 and 443, and denies every port. In a path, \* stays within a segment and \*\*
is any number of them, as is a last slash. The method *WEBSOCKET* is a GET that becomes one.

The options are *private*, *git=fetch*, *git=push*, *graphql=query*,
*graphql=mutation*, and the budgets *upload=*, *download=* and *requests=*. An
ask rule with *unless-named* yields to an allow rule that names the method, and
one with *if-allowed* opens nothing by itself.

A rule may also be a mapping, with the keys *host*, *ports*, *methods*, *paths*,
*private*, *git*, *graphql*, *upload*, *download* and *requests*.

*network.allow* also takes presets: @npm, @apt, @conda, @pypi, @crates, @go,
@maven, @github, @anthropic, @openai, @gemini, @mistral and @openrouter.

# SECRETS

Inside, the variable holds a placeholder. On a host that gets a secret, any
method but GET, HEAD and OPTIONS needs approval, unless an allow rule names it.

*hosts*
	Those that get the value. They still need a rule.

*from: env*, *env*, *file*, *command*
	Where the value comes from. A command is a list of words.

*ttl*, *revoke*
	After how long to read it again, and a command that gets it at exit.

*header*, *query*, *basic*, *path_token*, *sigv4*
	Where it goes, instead of the header that the client uses for credentials.

# EXAMPLE

```
version: 1
filesystem:
  read: [~/datasets]
  hide: ["*.pem"]
  protect: [deploy/**]
env: {pass: [CI], set: {NODE_ENV: test}}
network:
  allow: ["@npm", "GET,POST api.example.com /v1/**"]
secrets:
  API_TOKEN: {from: env, hosts: [api.example.com]}
limits: {cpus: 2, memory: 4G, time: 2h}
```

# SEE ALSO

*berm*(1)
