#include "cli/commands.h"

#include "base/text.h"
#include "policy/keys.h"

#define FLAGS(...) ((const struct flag[]){__VA_ARGS__, {0}})
#define JSON                                                                                       \
    {                                                                                              \
        "json", 0, NULL, "report as JSON"                                                          \
    }
#define WORKSPACE                                                                                  \
    {                                                                                              \
        "workspace", 0, "DIR", "the workspace, instead of this git work tree or directory"         \
    }
#define FILES_ONLY                                                                                 \
    {                                                                                              \
        "files-only", 0, NULL, "leave out a guest's memory and processes"                          \
    }
#define QUIET                                                                                      \
    {                                                                                              \
        "quiet", 'q', NULL, "leave out the summary; warnings and errors still show"                \
    }
#define POLICY                                                                                     \
    {                                                                                              \
        "policy", 0, "FILE", "a policy to lay over your own and the workspace's"                   \
    }

const struct command commands[] = {
    {"run", "[FLAGS] [--] CMD...", "run a command in a sandbox; its changes wait for your review",
     "The command sees the workspace at its real path, the system read-only, a private home, and\n"
     "of the network only what a rule allows. It exits with the command's status; 124 is the time\n"
     "limit, 137 another limit, and 125 means that berm could not set up.",
     "berm run -- make test\n"
     "berm run --name fix --time 30m --memory 4G -- ./agent.sh\n"
     "berm run --read ~/datasets --hide '*.pem' -- python3 train.py\n"
     "berm run --allow @npm -- npm install\n"
     "berm run --allow @github --secret GH_TOKEN@api.github.com -- gh pr list\n"
     "berm run --publish 3000 --host-port 5432 -- npm run dev\n"
     "berm run --image debian -- bash\n"
     "berm run --db app -- ./migrate\n"
     "berm run --parallel 3 --name fix -- ./agent.sh\n"
     "berm run --continue -- bash",
     FLAGS({"name", 0, "NAME", "name the sandbox, or carry on the one of that name"},
           {"continue", 'c', NULL, "carry on the newest pending sandbox of this workspace"},
           {"rm", 0, NULL, "discard the changes at exit"},
           {"apply", 0, NULL, "apply the changes if the command exits with 0"},
           {"parallel", 0, "N", "make N attempts side by side, each in a sandbox of its own"},
           {"record", 0, "FILE", "keep every HTTP exchange in a cassette, without secrets"},
           {"replay", 0, "FILE", "answer from a cassette, with no network and no key"},
           {"resume", 0, NULL, "after what the cassette has, go live and record on"},
           {"resend", 0, NULL, "with --resume, send again what never got its reply"},
           {"accept-edits", 0, NULL, "replay a cassette that was edited on purpose"}, QUIET,
           WORKSPACE, POLICY),
     .takes_command = true, .takes_policy = true},
    {"ls", "[FLAGS]", "list the sandboxes that run or have changes left", NULL,
     "berm ls\nberm ls --all --json",
     FLAGS({"all", 'a', NULL, "also those that have been applied"},
           {"workspace", 0, "DIR", "only those of this workspace"}, JSON)},
    {"diff", "[NAME] [FLAGS] [-- PATH...]", "show what a sandbox changed",
     "The output is a patch that `git apply` accepts. Commits, protected files and ignored files\n"
     "are noted in lines that start with #. It also works while the sandbox runs.",
     "berm diff\nberm diff calm-otter --stat\nberm diff -- src/ '*.md'\nberm diff --tool\n"
     "berm diff box --from before --to after",
     FLAGS({"stat", 0, NULL, "a line for each file, instead of the patch"},
           {"sql", 0, NULL, "the script that would merge its databases, instead of the patch"},
           {"patches", 0, NULL, "with --json, also the start of each file's patch"},
           {"ignored", 0, NULL, "show ignored files too"},
           {"from", 0, "LABEL", "show what changed since this snapshot"},
           {"to", 0, "LABEL", "and up to this one, instead of the present"},
           {"tool", 0, NULL, "start your git difftool on the changes"},
           {"no-scan", 0, NULL, "do not mark what the scanner finds in the added lines"},
           {"peek", 0, NULL, "do not count this as the review that apply goes by"},
           {"no-pager", 0, NULL, "do not start a pager"}, JSON, WORKSPACE),
     1, .takes_paths = true, .in_helper = true},
    {"apply", "[NAME] [FLAGS] [-- PATH...]", "make a sandbox's changes real",
     "It applies everything or nothing, and merges with edits made on the host meanwhile. Commits\n"
     "arrive as commits, unless paths are named. Ignored and protected files stay behind.",
     "berm apply\nberm apply --check 'make test'\nberm apply -i\nberm apply --branch agent/fix\n"
     "berm apply --protected -- .github/workflows/ci.yml",
     FLAGS({"interactive", 'i', NULL, "pick the changes one by one"},
           {"check", 0, "CMD", "first run this shell command on the result, in a fresh sandbox"},
           {"ignored", 0, NULL, "also apply files that git ignores"},
           {"protected", 0, NULL, "also apply what would run on the host, or in a database, later"},
           {"destructive", 0, NULL, "also merge drops, truncations and mass deletions"},
           {"no-databases", 0, NULL, "apply the files and leave the databases"},
           {"branch", 0, "B", "put everything on a new branch, and leave the checkout alone"},
           {"worktree", 0, "DIR", "the same, and check that branch out in a new worktree"},
           {"no-commits", 0, NULL, "apply the files and leave the commits"},
           {"review", 0, "ID", "go on only if the last diff showed what this one of --json did"},
           {"unreviewed", 0, NULL, "go on although the sandbox changed after the last diff"}, QUIET,
           JSON, WORKSPACE),
     1, .takes_paths = true, .in_helper = true},
    {"undo", "[NAME] [FLAGS]", "take back the last apply",
     "It refuses if a file or branch has been changed since. The changes become pending again.",
     "berm undo\nberm undo calm-otter", FLAGS(JSON, WORKSPACE), 1, .in_helper = true},
    {"discard", "[NAME...] [FLAGS]", "throw a sandbox and its changes away", NULL,
     "berm discard\nberm discard calm-otter shy-wren\nberm discard --all",
     FLAGS({"all", 'a', NULL, "every sandbox of this workspace"},
           {"force", 'f', NULL, "end it first, if it is running"}, JSON, WORKSPACE),
     1000},
    {"sync", "[NAME] [FLAGS]", "bring the host's newer changes into a sandbox",
     "Files are merged and commits rebased. On a conflict nothing changes. A running sandbox is\n"
     "frozen for the moment that this takes.",
     "berm sync\nberm sync calm-otter --markers",
     FLAGS({"markers", 0, NULL, "write conflicts into the sandbox's files, to be settled there"},
           {"keep", 0, NULL, "the same, and settle the other conflicts for the sandbox"}, JSON,
           WORKSPACE),
     1, .in_helper = true},
    {"open", "[NAME] [FLAGS] [-- EDITOR...]", "give an editor a read-only view of a sandbox",
     "It prints the path of a read-only copy, or starts EDITOR on it. Run it again to refresh the\n"
     "copy. Changed files that an editor would obey are renamed to end in .protected.",
     "berm open -- code\nvim -R \"$(berm open calm-otter)\"", FLAGS(JSON, WORKSPACE), 1,
     .takes_paths = true, .in_helper = true},
    {"create", "[NAME] [FLAGS]", "start a sandbox that stays, for many commands",
     "It keeps its files and its flags until it is discarded. It stops when it has had no process\n"
     "for a while, and the next exec starts it again.",
     "berm create box --allow @npm\nberm create box --image debian --snapshot-each\nberm create box --home claude --idle 2h",
     FLAGS({"snapshot-each", 0, NULL, "take a snapshot before each exec"},
           {"tenant", 0, "N", "run @host on user ids that no other N has"}, QUIET, JSON, WORKSPACE,
           POLICY),
     1, .takes_policy = true},
    {"exec", "NAME [FLAGS] [--] CMD...", "run a command in a sandbox, beside any others",
     "It gets a terminal if you are on one, and exits as run does. What it leaves in the background\n"
     "keeps running. A sandbox that is stopped is started first.",
     "berm exec box -- make test\nberm exec box bash\nberm exec box --detach -- npm run dev",
     FLAGS({"detach", 'd', NULL, "return once it has started, and drop its output"},
           {"dir", 'C', "DIR", "where it starts"},
           {"env", 'e', "K[=V]", "an environment variable to pass in, or to set"},
           {"snapshot", 0, NULL, "take a snapshot first"}, QUIET),
     1, .takes_command = true},
    {"cp", "FROM TO [FLAGS]", "copy files into a sandbox or out of it",
     "One side is NAME:PATH. Directories are copied whole, and links as links. Nothing that comes out\n"
     "has set-id bits, and what could run on the host later is held back.",
     "berm cp data.csv box:/tmp/\nberm cp box:dist ./dist\nberm cp box:~/.npm/_logs .",
     FLAGS({"protected", 0, NULL, "also copy out such files, and links that lead elsewhere"}, JSON),
     2},
    {"stop", "[NAME...] [FLAGS]", "end a sandbox's processes, and keep its files",
     "They get SIGTERM, and five seconds later SIGKILL. /tmp is emptied.",
     "berm stop box\nberm stop --all",
     FLAGS({"all", 'a', NULL, "every sandbox that runs, in any workspace"}, QUIET, JSON, WORKSPACE),
     1000},
    {"snapshot", "NAME [LABEL] [FLAGS]", "keep a sandbox's files as they are now",
     "That is its workspace, its home and its image's root. Processes are frozen meanwhile.\n"
     "In the microvm and gvisor tiers they are kept too, and go on after a rewind or a fork.",
     "berm snapshot box before-upgrade\nberm snapshot box before-upgrade --delete",
     FLAGS({"delete", 0, NULL, "remove that snapshot instead"}, FILES_ONLY, QUIET, JSON), 2},
    {"snapshots", "[NAME] [FLAGS]", "list a sandbox's snapshots", NULL, "berm snapshots box",
     FLAGS(JSON, WORKSPACE), 1},
    {"rewind", "NAME LABEL [FLAGS]", "take a sandbox back to a snapshot",
     "It stops the sandbox, and first takes a snapshot of the present.",
     "berm rewind box before-upgrade", FLAGS(FILES_ONLY, QUIET, JSON), 2},
    {"fork", "NAME NEW [FLAGS]", "make a new sandbox with the files and flags of another",
     "It has none of the other's snapshots or published ports, and its processes only in the\n"
     "microvm and gvisor tiers.",
     "berm fork box attempt-b\nberm fork box attempt-c --at before-upgrade",
     FLAGS({"at", 0, "LABEL", "start from this snapshot, instead of the present"}, FILES_ONLY,
           QUIET, JSON),
     2},
    {"compare", "NAME... [FLAGS]", "print a table of what several sandboxes changed",
     "The check runs in a fork of each, and changes none of them. If all fail it, this exits with 1.",
     "berm compare fix-1 fix-2 fix-3 --check 'make test'",
     FLAGS({"check", 0, "CMD", "a shell command to run in each"}, QUIET, JSON), 1000,
     .in_helper = true},
    {"home ls", "[HOME] [FLAGS]", "list the versions of this workspace's named homes", NULL,
     "berm home ls\nberm home ls claude --json", FLAGS(JSON, WORKSPACE), 1, .in_helper = true},
    {"home diff", "HOME [FLAGS]",
     "show how a named home's instructions, hooks and settings changed", NULL,
     "berm home diff claude\nberm home diff claude --from 0",
     FLAGS({"from", 0, "VERSION", "since this one, instead of the one before; 0 is the empty home"},
           {"to", 0, "VERSION", "up to this one, instead of the newest"}, JSON, WORKSPACE),
     1, .in_helper = true},
    {"home rewind", "HOME VERSION [FLAGS]", "take a named home back to an earlier version",
     "That adds a version, so nothing is lost.", "berm home rewind claude 4",
     FLAGS(JSON, WORKSPACE), 2, .in_helper = true},
    {"home rm", "HOME [FLAGS]", "remove a named home", NULL, "berm home rm claude",
     FLAGS(JSON, WORKSPACE), 1, .in_helper = true},
    {"image save", "NAME LABEL IMAGE [FLAGS]",
     "save a snapshot's root as a template for new sandboxes",
     "It has all that the sandbox wrote outside its workspace, /tmp and a named home.",
     "berm image save box with-tools debian-dev", FLAGS(QUIET, JSON), 3},
    {"init", "[FLAGS]", "write a berm.yaml that fits this project", NULL,
     "berm init\nberm init --print",
     FLAGS({"print", 0, NULL, "print it instead of writing it"},
           {"force", 'f', NULL, "replace the one that is there"}, JSON, WORKSPACE)},
    {"trust", "[FLAGS]", "let this workspace's berm.yaml loosen the policy",
     "The trust is for the file exactly as it is now. Any edit ends it.",
     "berm trust\nberm trust --revoke",
     FLAGS({"revoke", 0, NULL, "take the trust back"}, JSON, WORKSPACE)},
    {"policy show", "[FLAGS]", "print the policy in force, and where each value comes from", NULL,
     "berm policy show\nberm policy show --profile strict --json", FLAGS(JSON, WORKSPACE, POLICY),
     .takes_policy = true},
    {"policy check", "[FLAGS] URL", "say what the gateway would do with a request, and why",
     "It prints allow, ask or deny and then the rule, and exits with 0 only for allow. It sends\n"
     "nothing and looks nothing up. For a connection that is not HTTP, give HOST:PORT.",
     "berm policy check https://pypi.org/simple/ --allow @pypi\n"
     "berm policy check --method DELETE https://api.example.com/v1/volumes/7\n"
     "berm policy check --address 10.0.0.5 db.corp.example:5432",
     FLAGS({"method", 0, "M", "the request's method, instead of GET"},
           {"address", 0, "IP", "the address that the name is taken to have"},
           {"body", 0, "JSON", "the body of a GraphQL request"}, JSON, WORKSPACE, POLICY),
     1, .takes_policy = true},
    {"policy suggest", "[NAME] [FLAGS]",
     "print the least policy that would have let a run do its work",
     "It has what was allowed and used. What was denied is listed in comments. Grants of paths are\n"
     "dropped only if the run had --audit files.",
     "berm policy suggest calm-otter > berm.yaml", FLAGS(JSON, WORKSPACE), 1},
    {"policy schema", "", "print the JSON Schema of policy files, for editors", NULL,
     "berm policy schema > berm.schema.json", FLAGS(JSON)},
    {"log", "[NAME] [FLAGS]", "show what a sandbox did, and what was stopped",
     "A timeline, and then a summary that fits one screen. The log outlives its sandbox.",
     "berm log\nberm log calm-otter --summary\nberm log --follow --denied\nberm log --verify --all\nberm log --html > report.html",
     FLAGS({"summary", 's', NULL, "only the summary"},
           {"follow", 'f', NULL, "go on until the run ends"},
           {"denied", 0, NULL, "only what was denied"},
           {"event", 0, "KIND", "only such events: command, file, request, alert, ..."},
           {"grep", 0, "TEXT", "only events that have this text"},
           {"since", 0, "DURATION", "only events of the last 10m, 2h, ..."},
           {"verbose", 'v', NULL, "also look-ups, opens and other details"},
           {"html", 0, NULL, "write a report that needs no other file"},
           {"verify", 0, NULL, "check that no line was changed; exits with 1 if one was"},
           {"list", 0, NULL, "list the logs of this workspace"},
           {"all", 'a', NULL, "list or verify those of every workspace"},
           {"send", 0, NULL, "send now what sinks have missed"}, JSON, WORKSPACE),
     1},
    {"why", "[NAME] [FLAGS]", "list each denial, with its rule and the grant that would lift it",
     "Files that a program could not open are known in full only with --audit files.",
     "berm why\nberm why calm-otter --json",
     FLAGS({"verbose", 'v', NULL, "also the probes that ordinary programs make"}, JSON, WORKSPACE),
     1},
    {"watch", "[FLAGS]", "see all running sandboxes live, and answer what they ask",
     "Use another terminal than the agent's. With --json it reports once.", "berm watch",
     FLAGS(JSON)},
    {"approvals", "[FLAGS]", "list what waits for approval", NULL,
     "berm approvals\nberm approvals --standing",
     FLAGS({"standing", 0, NULL, "list the lasting approvals in this workspace"},
           {"forget", 0, NULL, "take all of that back"}, JSON, WORKSPACE)},
    {"approve", "ID [FLAGS]", "let an action go on that waits for approval",
     "It holds once, unless a flag says otherwise. Then it covers that same command, or that method\n"
     "and path with any query and body, or that host and port.",
     "berm approve 3f9a02c1\nberm approve 3f9a02c1 --sandbox",
     FLAGS({"sandbox", 0, NULL, "also whenever this sandbox does it again"},
           {"always", 0, NULL, "also whenever a sandbox of its workspace does"}, JSON),
     1},
    {"deny", "ID [FLAGS]", "refuse an action that waits for approval", NULL, "berm deny 3f9a02c1",
     FLAGS(JSON), 1},
    {"kill", "[NAME...] [FLAGS]", "end every process and connection of a sandbox at once",
     "Its changes and its log are kept.", "berm kill calm-otter\nberm kill --all",
     FLAGS({"all", 'a', NULL, "every sandbox that runs, in any workspace"}, JSON, WORKSPACE), 1000},
    {"pause", "[NAME...] [FLAGS]", "stop every process of a sandbox, until resume", NULL,
     "berm pause calm-otter",
     FLAGS({"all", 'a', NULL, "every sandbox that runs, in any workspace"}, JSON, WORKSPACE), 1000},
    {"resume", "[NAME...] [FLAGS]", "let a paused sandbox go on", NULL, "berm resume calm-otter",
     FLAGS({"all", 'a', NULL, "every sandbox that runs, in any workspace"}, JSON, WORKSPACE), 1000},
    {"allow", "[NAME] RULE [FLAGS]", "add a network rule to a running sandbox",
     "It holds at once, and until this run ends. Deny rules and the ceiling still come first.",
     "berm allow calm-otter docs.example.com\nberm allow db.example.com:5432",
     FLAGS(JSON, WORKSPACE), 2},
    {"revoke", "[NAME] RULE [FLAGS]", "take a network rule from a running sandbox",
     "Connections that are open under it are closed. RULE may also be a part of a wider rule.",
     "berm revoke calm-otter docs.example.com\nberm revoke @github", FLAGS(JSON, WORKSPACE), 2},
    {"image import", "SOURCE [NAME] [FLAGS]", "add an image from an archive or a directory",
     "SOURCE is an OCI layout, a `docker save` archive or a root file system, as a directory or a\n"
     "tar archive; - is standard input. NAME defaults to its own tag, else to the name of SOURCE.",
     "docker save python:3.12 | berm image import -\n"
     "berm image import images.tar --select app:2\n"
     "berm image import ./rootfs dev --user 1000 --env LANG=C.UTF-8",
     FLAGS({"name", 0, "NAME", "name the image, in place of any that has this name"},
           {"select", 0, "TAG", "which of several images: a tag, a platform or a digest"},
           {"user", 0, "USER[:GROUP]", "who runs commands in it, by name or number"},
           {"env", 0, "K=V", "set a variable in its environment"},
           {"dir", 0, "DIR", "its working directory"},
           {"single-id", 0, NULL, "give all files one owner, and use no subordinate ids"}, JSON),
     2, .helper = "berm-image"},
    {"image pull", "REFERENCE [NAME] [FLAGS]", "add an image from a registry, through skopeo",
     "A reference without one of skopeo's transports means docker://.",
     "berm image pull debian:12\nberm image pull --insecure localhost:5000/app app",
     FLAGS({"name", 0, "NAME", "name the image, in place of any that has this name"},
           {"insecure", 0, NULL, "allow a registry without TLS, or with any certificate"},
           {"single-id", 0, NULL, "give all files one owner, and use no subordinate ids"}, JSON),
     2, .helper = "berm-image"},
    {"image ls", "[FLAGS]", "list the images", NULL, "berm image ls\nberm image ls --json",
     FLAGS(JSON), .helper = "berm-image"},
    {"image rm", "NAME... [FLAGS]", "remove images",
     "A sandbox that has the image keeps it. Layers go when nothing else uses them.",
     "berm image rm debian:12", FLAGS(JSON), 1000, .helper = "berm-image"},
    {"db add", "DB URL|FILE [FLAGS]",
     "take a base of a PostgreSQL or SQLite database, for sandboxes to branch",
     "The source is only read, until `berm apply` merges a branch into it. A rule is hash (the\n"
     "default), email, null or value:TEXT.",
     "berm db add app postgres://me@localhost/app\n"
     "berm db add app postgres://me@localhost/app --mask users.email=email --mask users.name\n"
     "berm db add notes ~/notes.sqlite",
     FLAGS({"mask", 0, "TABLE.COLUMN[=RULE]", "replace that column's values in the base"},
           {"backup", 0, NULL, "copy the server's files, instead of dumping and restoring"}, JSON),
     2, .helper = "berm-database"},
    {"db refresh", "DB [URL|FILE] [FLAGS]", "take a new base of a database",
     "Branches that exist keep the old one. A URL gives the same source new credentials or a new address.",
     "berm db refresh app",
     FLAGS({"mask", 0, "TABLE.COLUMN[=RULE]", "mask one more column from now on"}, JSON), 2,
     .helper = "berm-database"},
    {"db warm", "DB N [FLAGS]",
     "keep N branches of a PostgreSQL database running, for runs to take",
     "Each that is taken is replaced. One that waits for an hour ends, and so do all with 0.",
     "berm db warm app 2\nberm db warm app 0", FLAGS(JSON), 2, .helper = "berm-database"},
    {"db ls", "[FLAGS]", "list the databases", NULL, "berm db ls\nberm db ls --json", FLAGS(JSON),
     .helper = "berm-database"},
    {"db rm", "DB... [FLAGS]", "forget databases",
     "The source is untouched, and a sandbox that has a branch keeps it.", "berm db rm app",
     FLAGS(JSON), 1000, .helper = "berm-database"},
    {"serve", "[FLAGS]", "serve sandboxes to programs written for E2B, with a web console",
     "Every request needs a key. It takes the strongest tier that works, and shares the host's\n"
     "kernel only with --tier process. Its log goes to standard error, as JSON Lines.",
     "berm serve\nberm serve --tier process --listen 127.0.0.1:7878\n"
     "berm serve --listen 0.0.0.0:443 --domain sb.example.com --certificate all.pem --private-key key.pem\n"
     "berm serve --router --workers nomad:berm-worker --cluster-key cluster.key",
     FLAGS({"listen", 0, "HOST:PORT", "where to listen; 127.0.0.1:7878 by default"},
           {"tier", 0, "NAME", "the least tier of its sandboxes: process, gvisor or microvm"},
           {"domain", 0, "NAME", "its name; a sandbox's port is PORT-ID.NAME"},
           {"certificate", 0, "FILE", "speak TLS with this chain; SIGHUP reads it again"},
           {"private-key", 0, "FILE", "the certificate's key"},
           {"plain", 0, NULL, "listen beyond loopback without TLS, as behind a proxy"},
           {"pool", 0, "N", "warm sandboxes for each key and template in use; 2 by default"},
           {"sandboxes", 0, "N", "running sandboxes of all keys; 2000 by default"},
           {"connections", 0, "N", "open connections; 1024 by default"},
           {"drain", 0, "DURATION", "how long requests may go on after SIGTERM; 30s by default"},
           {"keys", 0, "FILE", "take the keys that this YAML file lists, and follow its changes"},
           {"cluster-key", 0, "FILE", "be part of a cluster: a worker, unless with --router"},
           {"store", 0, "URL", "a worker's S3 bucket, through which sandboxes move"},
           {"router", 0, NULL, "run no sandboxes, and pass each request to a worker"},
           {"workers", 0, "WHERE", "a router's: nomad:SERVICE, dns:NAME:PORT or HOST:PORT,..."}),
     .helper = "berm-serve"},
    {"ui", "[FLAGS]", "show your own sandboxes in a browser",
     "It prints an address with a token in it, which lasts until it ends.", "berm ui",
     FLAGS({"listen", 0, "HOST:PORT", "a loopback address; a free port by default"}),
     .helper = "berm-serve"},
    {"key create", "LABEL [FLAGS]", "make a key for the server, and print it",
     "Only its hash is kept. Without a policy, its sandboxes have no network.",
     "berm key create ci\nberm key create team --policy team.yaml --sandboxes 20 --lifetime 1h",
     FLAGS({"policy", 0, "FILE", "the most that its sandboxes get; a request can only tighten it"},
           {"workspace", 0, "DIR", "a directory of which each of its sandboxes gets a branch"},
           {"oversee", 0, NULL, "it may apply their changes, and answer their approvals"},
           {"monitor", 0, NULL, "it may read /metrics"},
           {"sandboxes", 0, "N", "running at once; 100 by default"},
           {"stored", 0, "N", "paused sandboxes and snapshots; 100 by default"},
           {"rate", 0, "N", "requests a second; 1000 by default"},
           {"lifetime", 0, "DURATION", "the longest time-out; 24h by default"},
           {"keys", 0, "FILE", "add it to this file for `serve --keys`, and store nothing here"},
           JSON),
     1, .helper = "berm-serve"},
    {"key ls", "[FLAGS]", "list the server's keys", NULL, "berm key ls", FLAGS(JSON),
     .helper = "berm-serve"},
    {"key revoke", "LABEL [FLAGS]", "end a key, and its sandboxes", NULL, "berm key revoke ci",
     FLAGS(JSON), 1, .helper = "berm-serve"},
    {"mcp guard", "--name SERVER [FLAGS] [-- CMD...]",
     "run an MCP server in a sandbox of its own, and check each call",
     "The server gets its own package, the system and a private home, and only what the flags add.\n"
     "Its files and tools are pinned on first use. With no command and no URL, it is the one that the\n"
     "policy declares under that name.",
     "berm mcp guard --name files --workspace . -- npx -y @modelcontextprotocol/server-filesystem .\n"
     "berm mcp guard --name mail --allow api.mail.example --secret MAIL_KEY@api.mail.example --ask-tool 'send_*' -- mail-server\n"
     "berm mcp guard --name issues --url https://mcp.example.com/mcp --token ISSUES_TOKEN",
     FLAGS(
         {"name", 0, "SERVER", "its name, under which it is pinned"},
         {"url", 0, "URL", "a remote server, which speaks Streamable HTTP"},
         {"token", 0, "VAR", "the variable with its bearer token, which stays outside"},
         {"header", 0, "NAME=VAR", "another header for it, whose value stays outside"},
         {"workspace", 0, "DIR", "a directory of which it gets a branch, for your review"},
         {"policy", 0, "FILE", "the server's policy; without a command, the one that declares it"}),
     .takes_command = true, .takes_policy = true},
    {"mcp pin", "[SERVER] [FLAGS]", "show how a guarded server has changed, and accept that",
     "On a terminal it asks. It exits with 1 while something stays withheld. Without SERVER, it\nlists the pins.",
     "berm mcp pin\nberm mcp pin mail\nberm mcp pin mail --update",
     FLAGS({"accept", 0, "ID", "accept the change that was shown with this id"},
           {"yes", 'y', NULL, "accept whatever is withheld"},
           {"update", 0, NULL, "have its next start fetch its npx package again"},
           {"forget", 0, NULL, "remove the pin, so that the next start is a first use"}, JSON),
     1, .in_helper = true},
    {"mcp install", "[CLIENT...] [FLAGS]", "put the guard before the MCP servers of your agents",
     "The clients are claude, codex, cursor, vscode, gemini and opencode; without one, all. It\n"
     "shows the change to your own settings and to this workspace's, and asks.",
     "berm mcp install\nberm mcp install codex --server github --yes\nberm mcp install --undo",
     FLAGS({"undo", 0, NULL, "put the entries back as they were"},
           {"server", 0, "NAME", "only the server of this name"}, {"yes", 'y', NULL, "do not ask"},
           {"dry-run", 'n', NULL, "only show the change"}, JSON, WORKSPACE),
     6},
    {"bom", "[FLAGS]", "list agents, models, servers, skills, images, hosts and secrets",
     "It writes CycloneDX 1.6 JSON, runs none of them, and gives secrets by name only.",
     "berm bom --output bom.cdx.json",
     FLAGS({"output", 'o', "FILE", "write it there, instead of to standard output"}, JSON,
           WORKSPACE, POLICY),
     .takes_policy = true},
    {"score", "[FLAGS]", "grade the policy on this host, and name what would help most", NULL,
     "berm score\nberm score --profile strict --min 80",
     FLAGS({"min", 0, "N", "fail below this score, of 100"}, JSON, WORKSPACE, POLICY),
     .takes_policy = true},
    {"scan", "[PATH...] [FLAGS]", "look for attacks in skills, instructions, MCP settings and code",
     "It is a heuristic: it misses what is phrased in a new way, and flags some harmless text. It\n"
     "reads the current directory by default, and - is standard input. It exits with 1 on a finding.",
     "berm scan\nberm scan ~/.claude/skills .mcp.json --severity medium\nberm scan --sarif > berm.sarif",
     FLAGS({"severity", 0, "LEVEL", "the least that is reported: high, medium or low"},
           {"rules", 0, "PATH", "more YARA rules: a file, or a directory of *.yar"},
           {"suppress", 0, "'RULE [GLOB]'", "leave out a rule's findings, or those in some files"},
           {"no-inline", 0, NULL, "obey no comment that suppresses a finding"},
           {"sarif", 0, NULL, "report as SARIF 2.1.0"}, JSON, WORKSPACE, POLICY),
     100000, .takes_paths = true, .helper = "berm-scan"},
    {"mcp serve", "[FLAGS]", "give an agent a sandbox, as the tools of an MCP server",
     "It speaks on standard input and output, or with --listen over HTTP. No tool applies a change\n"
     "or loosens the policy: changes wait for `berm diff` and `berm apply`.",
     "berm mcp serve --allow @npm\nberm mcp serve --workspace ~/app --name fix\n"
     "berm mcp serve --listen 7879 --issuer https://login.example.com --scope sandbox",
     FLAGS(
         {"name", 0, "NAME", "name the sandbox, or carry on the one of that name"},
         {"timeout", 0, "DURATION", "the longest that one command may take; 10m by default"},
         {"output", 0, "SIZE", "the most of a stream, file or diff in one answer; 32K by default"},
         {"sandboxes", 0, "N", "sandboxes of all clients, with their forks; 100 by default"},
         {"listen", 0, "HOST:PORT", "speak Streamable HTTP there"},
         {"issuer", 0, "URL", "take this OAuth issuer's tokens; each subject gets a sandbox"},
         {"jwks", 0, "FILE|URL", "the issuer's keys, instead of those that its metadata names"},
         {"url", 0, "URL", "by which clients know this server; http://HOST:PORT/mcp by default"},
         {"audience", 0, "TEXT", "the audience that a token must have, instead of that URL"},
         {"scope", 0, "SCOPE", "a scope that a token must have"},
         {"origin", 0, "URL", "let web pages of this origin call it"},
         {"no-auth", 0, NULL, "on loopback, take any local user's requests without a token"},
         {"certificate", 0, "FILE", "speak TLS with this chain; SIGHUP reads it again"},
         {"private-key", 0, "FILE", "the certificate's key"},
         {"plain", 0, NULL, "listen beyond loopback without TLS, as behind a proxy"}, WORKSPACE,
         POLICY),
     .takes_policy = true, .helper = "berm-mcp"},
    {"gc", "[FLAGS]", "remove old sandboxes that have nothing pending",
     "Sandboxes go after a week, the backups for undo after 30 days, and logs after audit.retain.\n"
     "Runs do this once a day.",
     "berm gc\nberm gc --all",
     FLAGS({"all", 'a', NULL, "remove such sandboxes whatever their age"},
           {"dry-run", 'n', NULL, "only say what would be removed"}, JSON)},
    {"doctor", "[FLAGS]", "check what this machine offers, and name the cure for what it lacks",
     NULL, "berm doctor",
     FLAGS({"apparmor-profile", 0, NULL, "print an AppArmor profile that lets this berm work"},
           JSON)},
    {"after-run", "NAME", NULL,
     .flags = FLAGS(QUIET, {"apply", 0, NULL, ""}, {"status", 0, "N", ""}), .names_max = 1,
     .in_helper = true},
    {"before-continue", "NAME", NULL, .flags = FLAGS(QUIET), .names_max = 1, .in_helper = true},
    {"db-steward", "", NULL, .flags = FLAGS(QUIET), .helper = "berm-database"},
    {"db-jobs", "", NULL, .flags = FLAGS(QUIET), .helper = "berm-database"},
    {"db-copy", "FROM TO", NULL, .flags = FLAGS(QUIET), .names_max = 2, .helper = "berm-database"},
    {"db-settle", "DIR FILE", NULL, .flags = FLAGS(QUIET), .names_max = 2,
     .helper = "berm-database"},
    {"scan-batch", "", NULL,
     .flags = FLAGS({"state", 0, "DIR", ""}, {"config", 0, "DIR", ""}, {"rules", 0, "PATH", ""},
                    {"suppress", 0, "ENTRY", ""}),
     .helper = "berm-scan"},
    {"complete", "-- WORD...", NULL, .flags = FLAGS(QUIET), .takes_paths = true},
    {"recover", "", NULL, .flags = FLAGS(QUIET), .in_helper = true},
    {0},
};

const struct command *command_find(const char *name)
{
    const struct command *command = commands;

    while (command->name && !text_equal(command->name, name))
        command++;
    return command->name ? command : NULL;
}

void command_flags(const struct command *command, struct flags *flags)
{
    for (const struct flag *flag = command->flags; flag->name; flag++)
        *APPEND(flags) = *flag;
    for (const struct key *key = policy_keys;
         command->takes_policy && key < policy_keys + KEY_COUNT; key++)
        if (key->flag)
            *APPEND(flags) = (struct flag){key->flag, 0, key->placeholder, key->help};
    if (command->takes_policy)
        *APPEND(flags) =
            (struct flag){"host-port", 0, "PORT",
                          "a port of the host's loopback to let in: --allow localhost:PORT"};
    *APPEND(flags) = (struct flag){"help", 'h', NULL, "show this"};
}
