berm(1)

# NAME

berm - run a command so that nothing it does is real until you accept it

# SYNOPSIS

*berm run* [_flags_] [--] _command_...

*berm* *diff*|*apply*|*undo*|*discard*|*sync*|*open* [_name_] [_flags_]

*berm* *ls*|*gc*|*doctor*|*init*|*trust*|*policy show*|*policy schema* [_flags_]

*berm policy check* [_flags_] _url_

*berm* *log*|*why*|*policy suggest*|*kill*|*pause*|*resume* [_name_] [_flags_]

*berm* *watch*|*approvals*|*approve* _id_|*deny* _id_

*berm* *allow*|*revoke* [_name_] _rule_

*berm* *create*|*stop*|*snapshots* [_name_] [_flags_]

*berm exec* _name_ [_flags_] [--] _command_...

*berm* *snapshot* _name_ [_label_]|*rewind* _name_ _label_|*fork* _name_ _new_|*compare* _name_...

*berm* *cp* _from_ _to_

*berm* *home* *ls*|*diff*|*rewind*|*rm* ...

*berm* *db* *add*|*refresh*|*warm*|*ls*|*rm* ...

*berm* *image* *import*|*pull*|*save*|*ls*|*rm* ...

# DESCRIPTION

*berm* runs a command in a sandbox. The command sees the workspace at its real
path, the system read-only, a private home, and of the network only what a rule
allows. What it changes in the workspace waits in the sandbox until you apply or discard it.

The workspace is the top of the current git work tree, else the current
directory. Where _name_ is left out, it is the newest sandbox of the workspace;
with several pending, *apply* and *discard* need the name.

# COMMANDS

## run

Runs the command, and says what it changed and what was blocked. It takes the
policy flags below.

*--name* _name_
	Name the sandbox, or carry on the one of that name.

*-c*, *--continue*
	Carry on the newest pending sandbox of the workspace.

*--rm*
	Discard the changes at exit, unless the sandbox is killed.

*--apply*
	Apply the changes if the command exits with 0.

*--parallel* _n_
	Make so many attempts side by side, each in a sandbox of its own. Of an
	earlier sandbox they are forks.

*--record* _file_
	Keep every HTTP exchange in a cassette, without secrets.

*--replay* _file_
	Answer from a cassette, with no network and no key. If a request is not in
	it, the exit status is not 0.

*--resume*
	With *--replay*: after what the cassette has, go live and record on.

*--resend*
	With *--resume*: send again what was sent and never got its reply.

*--accept-edits*
	Replay a cassette that was edited on purpose.

## ls

Lists the sandboxes that run or have changes left, of every workspace unless
one is named. *-a*, *--all* adds those that have been applied.

## diff [name] [-- path...]

Prints the changes as a patch that *git apply* accepts. Commits, protected files
and ignored files are noted in lines that start with #.

*--stat*
	A line for each file.

*--patches*
	With *--json*, also the start of each file's patch.

*--sql*
	The script that would merge its databases, instead of the patch.

*--ignored*
	Show ignored files too.

*--from* _label_, *--to* _label_
	What changed from one snapshot to another, or to the present.

*--tool*
	Start your git difftool.

*--no-scan*
	Do not mark what the scanner finds in the added lines.

*--peek*
	Do not count this as the review that *apply* goes by.

*--no-pager*
	Do not start a pager.

## apply [name] [-- path...]

Applies everything or nothing, merging with edits made on the host meanwhile.
Commits fast-forward the current branch, unless paths are named.

*-i*, *--interactive*
	Pick the changes one by one.

*--check* _command_
	First run the shell command on the result, in a fresh sandbox.

*--ignored*
	Also apply files that git ignores.

*--protected*
	Also apply files that would run on the host later, such as git hooks, CI
	workflows and agents' settings, and code and grants in a database.

*--destructive*
	Also merge drops, truncations and mass deletions into a database.

*--no-databases*
	Apply the files and leave the databases.

*--branch* _branch_
	Put everything on a new branch, and leave the checkout alone.

*--worktree* _dir_
	The same, and check that branch out in a new worktree.

*--no-commits*
	Apply the files and leave the commits.

*--review* _id_
	Go on only if the last *diff* showed what the *diff --json* with this
	_review_ did.

*--unreviewed*
	Go on although the sandbox changed after the last *diff*.

## undo [name]

Takes back the last apply, unless that would overwrite later work.

## discard [name...]

Throws sandboxes away. *-a*, *--all* takes all of the workspace's, and *-f*,
*--force* ends those that are running.

## sync [name]

Merges the host's newer changes into the sandbox, and rebases its commits. With
*--markers*, conflicts are written into the sandbox's files. *--keep* also
settles those that cannot have markers, for the sandbox's version.

## open [name] [-- editor...]

Prints the path of a read-only copy of the sandbox, or starts the editor on it.

## create [name]

Starts a sandbox that stays until it is discarded. It takes the policy flags
below, and keeps them. With *--snapshot-each*, every *exec* takes a snapshot
first. With *--tenant* _n_ and *--image @host*, its user and its root are
subordinate ids that no other _n_ has.

## exec name command...

Runs a command in the sandbox, beside any others, and first starts the sandbox if
it is stopped. What the command leaves in the background keeps running.

*-d*, *--detach*
	Return once it has started, and drop its output.

*-C*, *--dir* _dir_
	Where it starts.

*-e*, *--env* _name_[=_value_]
	A variable to pass in, or to set.

*--snapshot*
	Take a snapshot first.

## cp from to

Copies a file or a tree into a sandbox or out of it. One side is _name_:_path_.
Files that could run on the host later, and links that lead out of the copy, come
out only with *--protected*.

## stop [name...]

Sends every process SIGTERM, and five seconds later SIGKILL. The files stay.
*-a*, *--all* takes every sandbox that runs, in any workspace.

## snapshot name [label]

Keeps the workspace, the home and an image's root as they are now. *--delete*
removes that snapshot instead. In the gvisor and microvm tiers it also keeps the
running processes, which go on at the next *exec* after a *rewind* or a *fork*.
*--files-only* leaves those out.

## snapshots [name]

Lists them.

## rewind name label

Stops the sandbox, takes a snapshot of the present, and goes back to _label_.
*--files-only* leaves out the processes that this has.

## fork name new

Makes a new sandbox with the files and flags of another, or with *--at* _label_
those of a snapshot. *--files-only* leaves out its processes.

## compare name...

Prints a table of what each has changed. *--check* _command_ runs a shell command
in a fork of each. If all fail it, the exit status is 1.

## home ls [home]

Lists the versions of the workspace's named homes.

## home diff home

Shows how the instructions, hooks and settings in it changed with the newest
version, or *--from* one version *--to* another. Version 0 is the empty home.

## home rewind home version

Adds a version that is the same as an earlier one.

## home rm home

Removes it.

## db add db url|file

Takes a base of a PostgreSQL or SQLite database. A sandbox that is started with
*--db* _db_ gets a branch of it, which *diff* shows and *apply* merges.

*--mask* _table_._column_[=_rule_]
	Replace that column's values in the base. The rule is *hash*, *email*,
	*null* or *value:*_text_.

*--backup*
	Copy the server's files, instead of dumping and restoring.

## db refresh db [url|file]

Takes a new base. Branches that exist keep the old one. *--mask* masks one more
column from now on.

## db warm db n

Keeps so many branches of a PostgreSQL database running, for runs to take.

## db ls

Lists the databases.

## db rm db...

Forgets databases. The source is untouched, and a sandbox keeps its branch.

## image save name label image

Stores the root of a snapshot as an image, to be a template for new sandboxes.

## image import source [name]

Adds an image from an OCI layout, a *docker save* archive or a root file system:
a directory, a tar archive, or - for standard input.

*--name* _name_
	The same as the second word.

*--select* _which_
	Choose among several images by tag, platform or digest.

*--user* _user_, *--env* _name_=_value_, *--dir* _dir_
	Set these in the image's configuration.

*--single-id*
	Make every file yours, although you have subordinate ids.

## image pull reference [name]

Fetches an image with *skopeo*(1), and imports it. It takes *--name* and *--single-id* as *import* does. *--insecure* allows a registry without
verified TLS.

## image ls

Lists the images.

## image rm name...

Removes images. Sandboxes that have one keep it.

## init

Writes a _berm.yaml_ that fits the project. *--print* prints it instead, and
*-f*, *--force* replaces the one that is there.

## trust

Lets the workspace's _berm.yaml_ loosen the policy, until it changes. *--revoke*
takes that back.

## policy show

Prints the policy in force, and where each value comes from. It takes the policy
flags below.

## policy check url

Prints *allow*, *ask* or *deny* and the rule that decided, and exits with 0 only
for *allow*. It sends nothing and looks nothing up. For a connection that is not
HTTP, give _host_:_port_. It takes the policy flags below.

*--method* _method_
	The request's method, instead of GET.

*--address* _address_
	The address that the name is taken to have.

*--body* _json_
	The body of a GraphQL request.

## policy suggest [name]

Prints the least policy that would have let the run do its work. What was denied
is listed in comments.

## policy schema

Prints the JSON Schema of policy files.

## log [name]

Prints a timeline of what the sandbox did, and a summary that fits one screen.
The log outlives its sandbox. With *--json* it prints JSON Lines.

*-s*, *--summary*
	Only the summary.

*-f*, *--follow*
	Go on until the run ends.

*--denied*, *--event* _kind_,..., *--grep* _text_, *--since* _duration_
	Only the events that match. The kinds are *start*, *end*, *command*, *file*,
	*open*, *syscall*, *dns*, *connect*, *connection*, *request*, *response*,
	*unreachable*, *secret*, *approval*, *policy*, *limit*, *notice*, *alert*,
	*kill*, *pause*, *resume*, *apply*, *undo*, *sync*, *discard*, *snapshot*,
	*rewind*, *fork*, *copy*, *home*, *stop*, *scan*, *tool*, *withheld*,
	*overflow* and *recovered*.

*-v*, *--verbose*
	Also look-ups, opens and other details.

*--html*
	Print a report that needs no other file. On a terminal, write it to
	berm-_name_.html.

*--verify*
	Say whether the log is intact, interrupted by a crash, or tampered with. The
	last exits with 1.

*--list*
	List the logs of the workspace.

*-a*, *--all*
	List or verify those of every workspace.

*--send*
	Send now what sinks have missed.

## why [name]

Lists each denial, with its rule and the flag that would lift it. *-v*,
*--verbose* adds the probes that ordinary programs make.

## watch

Shows all running sandboxes with their use of resources and their events, and
takes answers to what they ask. With *--json* it reports once.

## approvals

Lists what waits for approval. *--standing* lists the lasting approvals of the
workspace and its sandboxes, and *--forget* takes all of that back.

## approve id

Lets an action go on, once. With *--sandbox* that also holds whenever this
sandbox does it again, and with *--always* whenever one of its workspace does.

## deny id

Refuses an action.

## kill [name...]

Ends every process and connection at once, and keeps the changes and the log.
*-a*, *--all* takes every sandbox that runs, in any workspace.

## pause [name...]

Stops every process until *resume*. It takes *--all* as *kill* does.

## resume [name...]

Lets a paused sandbox go on. It takes *--all* as *kill* does.

## allow [name] rule

Adds a network rule to a running sandbox, until its run ends.

## revoke [name] rule

Takes a rule, a preset or a part of a wider rule from a running sandbox, and
closes the connections that are open under it.

## serve

Serves sandboxes to programs written for E2B's SDK, with a web console. Every
request needs a key. It takes the strongest tier that works, or *--tier* _name_.

*--listen* _host_:_port_, *--domain* _name_
	Where it listens, by default 127.0.0.1:7878, and the name that it answers to.

*--certificate* _file_, *--private-key* _file_, *--plain*
	Speak TLS, which it must beyond loopback unless a proxy does.

*--pool* _n_, *--sandboxes* _n_, *--connections* _n_
	Warm sandboxes for each key and template, and the most that it holds.

*--drain* _duration_
	How long requests may go on after SIGTERM.

*--keys* _file_
	Take the keys that this YAML file lists, and follow its changes.

*--cluster-key* _file_, *--store* _url_
	Be a worker of a cluster, which answers only routers that have the same key.
	Its sandboxes move to other workers through that S3 bucket.

*--router*, *--workers* _where_
	Run no sandboxes, and pass each request to one of the workers:
	nomad:_service_, dns:_name_:_port_, or a list of _host_:_port_.

## ui

Shows your own sandboxes in a browser, at the address that it prints.
*--listen* chooses another on loopback.

## key create label

Makes a key for the server, and prints only that.

*--policy* _file_, *--workspace* _dir_
	The most that its sandboxes get, and a directory of which each has a branch.

*--oversee*, *--monitor*
	It may apply changes and answer approvals; it may read /metrics.

*--sandboxes* _n_, *--stored* _n_, *--rate* _n_, *--lifetime* _duration_
	Its quotas: running, paused or saved, requests a second, the longest time-out.

*--keys* _file_
	Add it to that file, for *serve --keys*, and store nothing here.

## key ls

Lists the keys.

## key revoke label

Ends a key. The server then ends its sandboxes.

## mcp guard [-- command...]

Runs the MCP server *--name* _server_ in a sandbox of its own, pins it on first
use, and decides and records each call. It takes the policy's flags. With no
command and no URL, the server is the one that the policy declares.

*--url* _url_
	A remote server, which speaks Streamable HTTP.

*--token* _variable_, *--header* _name_=_variable_
	Its bearer token, or another header. The values stay outside.

## mcp pin [server]

Shows how a server differs from its pin, and asks. *--accept* _id_ accepts the
change that was shown with that id, and *--yes* any. *--update* has the next
start fetch an npx package again, and *--forget* removes the pin.

## mcp install [client...]

Shows how the MCP servers in the settings of _claude_, _codex_, _cursor_,
_vscode_, _gemini_ and _opencode_ would be put behind *mcp guard*, and asks.
*--yes* does not ask, *--dry-run* only shows, *--server* _name_ chooses a
server, and *--undo* puts the entries back.

## bom

Writes a CycloneDX 1.6 inventory of agents, models, MCP servers, skills, images,
hosts and secrets by name, to standard output or to *--output* _file_. It takes
the policy's flags.

## score

Grades the policy on this host out of 100, flags the lethal trifecta, and names
the three changes that would gain most. *--min* _n_ fails below _n_. It takes
the policy's flags.

## scan [path...]

Looks for attacks in skills, agent instructions, MCP settings, tool descriptions
and code. It is a heuristic. It reads the current directory by default, and *-* is
standard input. It exits with 1 on a finding.

*--severity* _level_
	The least that is reported: high, medium or low.

*--rules* _path_
	More YARA rules: a file, or a directory of them.

*--suppress* _'rule [glob]'_
	Leave out a rule's findings, or those in some files.

*--no-inline*
	Obey no comment that suppresses a finding.

*--sarif*
	Report as SARIF 2.1.0.

## mcp serve

Gives an agent a sandbox, as the tools of an MCP server on standard input and
output. It takes the policy's flags. No tool applies a change or loosens the
policy. With *--name* _name_, a later server carries on in the same sandbox.

*--timeout* _duration_, *--output* _size_, *--sandboxes* _n_
	The longest command, the most of a stream in one answer, and the most sandboxes.

*--listen* _host_:_port_, *--url* _url_
	Speak Streamable HTTP there, and the address by which clients know it.

*--issuer* _url_, *--jwks* _file_|_url_, *--audience* _text_, *--scope* _scope_
	Whose tokens it takes, their keys, and what they must have. Each subject gets
	a sandbox.

*--no-auth*
	On loopback, take any local user's requests without a token.

*--origin* _url_
	Let web pages of this origin call it.

*--certificate* _file_, *--private-key* _file_, *--plain*
	As for *serve*.

## gc

Removes sandboxes with nothing pending after a week, the backups for *undo* after
30 days, logs after *audit.retain*, and layers that nothing needs. Created and
forked sandboxes stay, as do those with snapshots. Runs do this once a day. *-a*, *--all*
removes such sandboxes whatever their age, and *-n*, *--dry-run* only says what
would go.

## doctor

Tries each mechanism, and names the cure for what is missing.
*--apparmor-profile* prints a profile for hosts that restrict user namespaces.

# COMMON FLAGS

*--workspace* _dir_
	The workspace. Your home directory counts as one only if it is named so.

*--json*
	Report as JSON.

*-q*, *--quiet*
	Leave out the summary of what was done. Warnings still show.

*-h*, *--help*
	Show a command's flags, with examples.

*--policy* _file_
	A policy to lay over your own and the workspace's.

These set the keys of *berm.yaml*(5): *--profile*, *--tier*, *--image*,
*--home*, *--db*, *--idle*, *--read*,
*--write*, *--hide*, *--protect*, *--env*, *--device*, *--socket*, *--nesting*,
*--allow*, *--ask*, *--deny*, *--pin*, *--ca*, *--publish*, *--secret*,
*--ssh-key*, *--cpus*, *--memory*, *--processes*, *--disk*, *--time*,
*--upload*, *--download*, *--requests*, *--enforce*, *--unlisted*,
*--preset*, *--allow-tool*, *--ask-tool*, *--deny-tool*, *--calls*, *--scan*,
*--ask-command*, *--deny-command*, *--approval-timeout*, *--audit*, *--sink*,
*--alert*, *--webhook* and *--normalise*.

*--host-port* _port_
	Let in a port of the host's loopback, as *--allow* localhost:_port_ does.

# EXIT STATUS

*run* and *exec* exit with the command's own status, or 128+N after signal N. 124 is the
time limit, and 137 the memory or disk limit, or *kill*. 125 means that berm could
not set up. 126 and 127 are as in a shell.

Other commands exit with 0 when done, 1 when refused or failed, and 2 for wrong
usage.

# ENVIRONMENT

*BERM_HOME*
	The state directory. The default is _$XDG_STATE_HOME/berm_.

*BERM_POSTGRES_BIN*
	A directory with PostgreSQL's programs, for *db add* and *db refresh*.

*BERM_ACCEL*, *BERM_KERNEL*, *BERM_POOL*, *BERM_BOOT*
	For the microvm tier: *kvm*, or *tcg*, which is no security boundary; the root
	of an unpacked kernel package; how many spare machines wait; and *cold*, to
	boot instead of restoring.

*BERM_WASM_RUNTIME*, *BERM_JS_RUNTIME*
	*wasmer* or *node*, and *qjs* or *node*.

*BERM_PAGER*, *PAGER*
	The pager for *diff*: a program and its arguments, without shell syntax.

*HTTPS_PROXY*, *HTTP_PROXY*, *ALL_PROXY*, *NO_PROXY*
	A proxy for the gateway to use. They do not enter the sandbox.

*SSL_CERT_FILE*, *NODE_EXTRA_CA_CERTS*, *REQUESTS_CA_BUNDLE*, *CURL_CA_BUNDLE*
	More root certificates, as with *--ca*.

*OTEL_EXPORTER_OTLP_HEADERS*
	Headers for an OTLP sink, as _name_=_value_,...

*NO_COLOR*
	Turns colour off.

*BERM_SANDBOX*, *BERM_ATTEMPT*
	Set inside, to the sandbox's name and, with *--parallel*, its number.

# EXAMPLES

```
berm run --time 30m --allow @npm --allow @anthropic -- ./agent.sh
berm diff
berm apply --check 'make test'
berm undo
```

# SEE ALSO

*berm.yaml*(5), *git-apply*(1), *user_namespaces*(7), *landlock*(7)
