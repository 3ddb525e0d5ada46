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
	seconds, a small /tmp without programs, and no toolchains from your home. It
	needs *tier: process*, and hard limits.

*tier*
	*process*, the only one in this version.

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

*devices*, *sockets*
	Single devices and unix sockets to let in.

*nesting*
	*true* lets tools inside make their own sandboxes. It exposes more of the
	kernel.

*landlock*
	*required*, or *best-effort* to run on a kernel without it.

*limits.cpus*, *limits.memory*, *limits.processes*, *limits.disk*, *limits.time*
	Such as 0.5, 512M, 256, 10G and 1h30m, or *none*.

*limits.enforce*
	*best-effort*, or *hard* to refuse to run without a cgroup.

# EXAMPLE

```
version: 1
filesystem:
  read: [~/datasets]
  hide: ["*.pem"]
  protect: [deploy/**]
env: {pass: [CI], set: {NODE_ENV: test}}
limits: {cpus: 2, memory: 4G, time: 2h}
```

# SEE ALSO

*berm*(1)
