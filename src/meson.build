# The folders, from the ground up. Each program takes from the archive only what it calls, so berm
# itself links none of libgit2, OpenSSL, libcurl, libarchive, libpq and SQLite.
base_sources = files(
  'base/base64.c', 'base/buf.c', 'base/capabilities.c', 'base/dir.c', 'base/doubt.c',
  'base/error.c', 'base/file.c', 'base/glob.c', 'base/ids.c', 'base/json.c', 'base/keyboard.c',
  'base/memory.c', 'base/overlay.c', 'base/path.c', 'base/proc.c', 'base/process.c', 'base/say.c',
  'base/sha256.c', 'base/strv.c', 'base/text.c', 'base/unicode.c', 'base/units.c',
)
wire_sources = files(
  'wire/message.c', 'wire/proposal.c', 'wire/protocol.c', 'wire/transfer.c',
)
policy_sources = files(
  'policy/address.c', 'policy/alerts.c', 'policy/command.c', 'policy/decide.c', 'policy/egress.c',
  'policy/graphql.c', 'policy/host.c', 'policy/keys.c', 'policy/layer.c', 'policy/policy.c',
  'policy/rule.c', 'policy/secret.c', 'policy/server.c', 'policy/show.c', 'policy/tool.c',
  'policy/url.c', 'policy/yaml.c',
)
rpc_sources = files(
  'rpc/events.c', 'rpc/rpc.c',
)
clients_sources = files(
  'clients/clients.c', 'clients/document.c', 'clients/edit.c', 'clients/jsonc.c', 'clients/judge.c',
  'clients/servers.c', 'clients/syntax.c', 'clients/toml.c', 'clients/toml_scalar.c',
)
audit_sources = files(
  'audit/courier.c', 'audit/detectors.c', 'audit/event.c', 'audit/history.c', 'audit/log.c',
  'audit/recorder.c', 'audit/sinks.c', 'audit/tally.c', 'audit/verify.c',
)
cassette_sources = files(
  'cassette/aliases.c', 'cassette/coding.c', 'cassette/file.c', 'cassette/index.c',
  'cassette/normal.c', 'cassette/scrub.c',
)
jail_sources = files(
  'jail/confine.c', 'jail/diagnose.c', 'jail/jail.c', 'jail/landlock.c', 'jail/masks.c',
  'jail/mount.c', 'jail/network.c', 'jail/overlay.c', 'jail/plan.c', 'jail/privileges.c',
  'jail/root.c', 'jail/seccomp.c', 'jail/sighting.c', 'jail/syscalls.c', 'jail/tenant.c',
  'jail/trap.c',
)
limits_sources = files(
  'limits/cgroup.c', 'limits/delegation.c', 'limits/usage.c',
)
workspace_sources = files(
  'workspace/base.c', 'workspace/capture.c', 'workspace/changes.c', 'workspace/content.c',
  'workspace/delta.c', 'workspace/difference.c', 'workspace/entry.c', 'workspace/identity.c',
  'workspace/ignore.c', 'workspace/journal.c', 'workspace/links.c', 'workspace/merge.c',
  'workspace/patch.c', 'workspace/protect.c', 'workspace/refmove.c', 'workspace/renames.c',
  'workspace/repo.c', 'workspace/scan.c', 'workspace/secrets.c', 'workspace/sqlite_files.c',
  'workspace/stack.c', 'workspace/survey.c', 'workspace/table.c', 'workspace/textdiff.c',
  'workspace/transition.c',
)
gateway_sources = files(
  'gateway/agent.c', 'gateway/authority.c', 'gateway/budget.c', 'gateway/certificates.c',
  'gateway/connection.c', 'gateway/credentials.c', 'gateway/dial.c', 'gateway/dns.c',
  'gateway/entrance.c', 'gateway/exchange.c', 'gateway/gateway.c', 'gateway/http1.c',
  'gateway/http2.c', 'gateway/names.c', 'gateway/playing.c', 'gateway/porter.c', 'gateway/proxy.c',
  'gateway/reader.c', 'gateway/redirect.c', 'gateway/relay.c', 'gateway/report.c',
  'gateway/resolver.c', 'gateway/screen.c', 'gateway/setup.c', 'gateway/sigv4.c', 'gateway/sniff.c',
  'gateway/stream.c', 'gateway/tape.c', 'gateway/taping.c', 'gateway/tls.c', 'gateway/vault.c',
)
scan_sources = files(
  'scan/batch.c', 'scan/decode.c', 'scan/finding.c', 'scan/kind.c', 'scan/match.c',
  'scan/ruleset.c', 'scan/scanner.c', 'scan/tree.c',
)
image_sources = files(
  'image/accounts.c', 'image/blob.c', 'image/bundle.c', 'image/catalog.c', 'image/changeset.c',
  'image/manifest.c', 'image/pack.c', 'image/peek.c', 'image/progress.c', 'image/skopeo.c',
  'image/tar.c', 'image/tree.c', 'image/unpack.c',
)
postgres_sources = files(
  'postgres/blocks.c', 'postgres/columns.c', 'postgres/guards.c', 'postgres/keepsakes.c',
  'postgres/merge.c', 'postgres/objects.c', 'postgres/planner.c', 'postgres/properties.c',
  'postgres/renames.c', 'postgres/rows.c', 'postgres/sequences.c', 'postgres/sql.c',
  'postgres/toc.c',
)
sqlite_sources = files(
  'sqlite/connection.c', 'sqlite/edits.c', 'sqlite/emit.c', 'sqlite/masking.c', 'sqlite/merge.c',
  'sqlite/orphans.c', 'sqlite/plan.c', 'sqlite/renames.c', 'sqlite/reshape.c', 'sqlite/rows.c',
  'sqlite/schema.c', 'sqlite/script.c', 'sqlite/values.c',
)
machine_sources = files(
  'machine/build.c', 'machine/cache.c', 'machine/console.c', 'machine/errand.c', 'machine/fetch.c',
  'machine/holder.c', 'machine/host.c', 'machine/initramfs.c', 'machine/instance.c',
  'machine/kernel.c', 'machine/lifeline.c', 'machine/machine.c', 'machine/memory.c',
  'machine/modules.c', 'machine/pool.c', 'machine/qemu.c', 'machine/qmp.c', 'machine/readiness.c',
  'machine/snapshot.c',
)
share_sources = files(
  'share/chains.c', 'share/contents.c', 'share/entries.c', 'share/files.c', 'share/listings.c',
  'share/nodes.c', 'share/saved.c', 'share/share.c', 'share/sites.c',
)
http_sources = files(
  'http/fields.c', 'http/request.c', 'http/response.c', 'http/socket.c', 'http/target.c',
)
server_sources = files(
  'server/console.c', 'server/console_live.c', 'server/console_log.c', 'server/console_review.c',
  'server/conversation.c', 'server/dispatch.c', 'server/e2b.c', 'server/e2b_input.c',
  'server/e2b_listing.c', 'server/e2b_reports.c', 'server/e2b_templates.c', 'server/founding.c',
  'server/keys.c', 'server/keys_file.c', 'server/keys_yaml.c', 'server/lease.c', 'server/ledger.c',
  'server/listener.c', 'server/log.c', 'server/moving.c', 'server/moving_adopt.c',
  'server/moving_files.c', 'server/moving_record.c', 'server/ports.c', 'server/ports_dial.c',
  'server/ports_gate.c', 'server/ports_relay.c', 'server/tallies.c', 'server/tenancy.c',
  'server/terms.c', 'server/tls.c', 'server/warden.c', 'server/warden_pools.c', 'server/worker.c',
)
server_sources += files('http/relay.c', 'http/reply.c')
store_sources = files(
  'store/parcel_fetch.c', 'store/parcel_send.c', 'store/s3.c',
)
server_sources += store_sources
tunnel_sources = files(
  'tunnel/outbox.c', 'tunnel/place.c', 'tunnel/setup.c', 'tunnel/tunnel.c',
)
guest_sources = files(
  'guest/boot.c', 'guest/boot_share.c', 'guest/calls.c', 'guest/entry.c', 'guest/limits.c',
  'guest/passages.c', 'guest/rehearsal.c', 'guest/terminal.c', 'guest/tracer.c', 'guest/tree.c',
)
router_sources = files(
  'router/discovery.c', 'router/errand.c', 'router/link.c', 'router/locate.c', 'router/merge.c',
  'router/place.c', 'router/roster.c', 'router/routes.c', 'router/scout.c',
)
server_sources += router_sources
bridge_sources = files(
  'bridge/hosted.c', 'bridge/network.c', 'bridge/relay.c', 'bridge/runsc.c', 'bridge/stubs.c',
)
tiers_sources = files(
  'tiers/bundle.c', 'tiers/guest.c', 'tiers/gvisor.c', 'tiers/js.c', 'tiers/microvm.c',
  'tiers/runsc.c', 'tiers/script.c', 'tiers/tier.c', 'tiers/wasm.c',
)
sandbox_sources = files(
  'sandbox/agent.c', 'sandbox/agent_home.c', 'sandbox/agent_scrub.c', 'sandbox/agent_servers.c',
  'sandbox/amend.c', 'sandbox/announce.c', 'sandbox/approvals.c', 'sandbox/attach.c',
  'sandbox/blocked.c', 'sandbox/branching.c', 'sandbox/cache.c', 'sandbox/calls.c',
  'sandbox/capturing.c', 'sandbox/chore.c', 'sandbox/contents.c', 'sandbox/control.c',
  'sandbox/copy.c', 'sandbox/databases.c', 'sandbox/doorman.c', 'sandbox/environment.c',
  'sandbox/gate.c', 'sandbox/grants.c', 'sandbox/guard.c', 'sandbox/heads.c', 'sandbox/hiding.c',
  'sandbox/holding.c', 'sandbox/homes.c', 'sandbox/hosted.c', 'sandbox/hosted_layout.c',
  'sandbox/images.c', 'sandbox/import.c', 'sandbox/keeper.c', 'sandbox/lasting.c',
  'sandbox/launch.c', 'sandbox/layers.c', 'sandbox/layout.c', 'sandbox/lineage.c',
  'sandbox/logins.c', 'sandbox/manifest.c', 'sandbox/manifest_compare.c',
  'sandbox/manifest_entries.c', 'sandbox/manifest_outcome.c', 'sandbox/manifest_programs.c',
  'sandbox/manifest_workspace.c', 'sandbox/memory.c', 'sandbox/narrow.c', 'sandbox/observe.c',
  'sandbox/offshoots.c', 'sandbox/outfit.c', 'sandbox/oversight.c', 'sandbox/pins.c',
  'sandbox/presets.c', 'sandbox/project.c', 'sandbox/pump.c', 'sandbox/record.c',
  'sandbox/recording.c', 'sandbox/registries.c', 'sandbox/reports.c', 'sandbox/requests.c',
  'sandbox/roots.c', 'sandbox/sandbox.c', 'sandbox/screening.c', 'sandbox/scrubbing.c',
  'sandbox/searching.c', 'sandbox/session.c', 'sandbox/snapshots.c', 'sandbox/spares.c',
  'sandbox/sqlite_files.c', 'sandbox/ssh.c', 'sandbox/stacking.c', 'sandbox/standing.c',
  'sandbox/state.c', 'sandbox/stewards.c', 'sandbox/supervisor.c', 'sandbox/terminal.c',
  'sandbox/toolchains.c', 'sandbox/tools.c', 'sandbox/touched.c', 'sandbox/unapply.c',
  'sandbox/upkeep.c', 'sandbox/uplink.c', 'sandbox/watchdog.c', 'sandbox/workdir.c',
)
database_sources = files(
  'database/engine.c', 'database/jobs.c', 'database/masking.c', 'database/postgres.c',
  'database/postmaster.c', 'database/readying.c', 'database/sqlite.c', 'database/steward.c',
  'database/taking.c',
)
guard_sources = files(
  'guard/calls.c', 'guard/checksum.c', 'guard/fetch.c', 'guard/ledger.c', 'guard/offers.c',
  'guard/package.c', 'guard/relay.c', 'guard/start.c',
)
assess_sources = files(
  'assess/bom.c', 'assess/bom_skills.c', 'assess/configs.c', 'assess/exposure.c',
  'assess/install.c', 'assess/rubric.c', 'assess/wrap.c',
)
mcp_sources = files(
  'mcp/command.c', 'mcp/excerpt.c', 'mcp/family.c', 'mcp/job.c', 'mcp/keyset.c', 'mcp/protocol.c',
  'mcp/stdio.c', 'mcp/token.c', 'mcp/tools.c', 'mcp/tools_branch.c', 'mcp/tools_files.c',
  'mcp/tools_run.c', 'mcp/url.c', 'mcp/web.c', 'mcp/web_access.c',
)
review_sources = files(
  'review/apply.c', 'review/between.c', 'review/check.c', 'review/commits.c', 'review/databases.c',
  'review/export.c', 'review/gitjail.c', 'review/inspect.c', 'review/landing.c', 'review/marks.c',
  'review/merger.c', 'review/reinstate.c', 'review/reverts.c', 'review/review.c', 'review/seen.c',
  'review/sqlite_files.c', 'review/sqlite_jobs.c', 'review/sync.c', 'review/undo.c',
  'review/views.c',
)
cli_sources = files(
  'cli/after_run.c', 'cli/allow.c', 'cli/apply.c', 'cli/approvals.c', 'cli/bom.c', 'cli/check.c',
  'cli/commands.c', 'cli/compare.c', 'cli/complete.c', 'cli/cp.c', 'cli/create.c', 'cli/db.c',
  'cli/diff.c', 'cli/digest.c', 'cli/discard.c', 'cli/doctor.c', 'cli/exec.c', 'cli/gc.c',
  'cli/help.c', 'cli/home.c', 'cli/html.c', 'cli/image.c', 'cli/import.c', 'cli/init.c',
  'cli/invocation.c', 'cli/key.c', 'cli/kill.c', 'cli/log.c', 'cli/ls.c', 'cli/mcp_guard.c',
  'cli/mcp_install.c', 'cli/mcp_pin.c', 'cli/mcp_serve.c', 'cli/open.c', 'cli/parallel.c',
  'cli/parse.c', 'cli/pick.c', 'cli/policy.c', 'cli/report.c', 'cli/report_databases.c',
  'cli/report_json.c', 'cli/run.c', 'cli/running.c', 'cli/scan.c', 'cli/scan_sarif.c',
  'cli/scan_servers.c', 'cli/score.c', 'cli/serve.c', 'cli/snapshot.c', 'cli/stored.c',
  'cli/suggest.c', 'cli/sync.c', 'cli/trust.c', 'cli/undo.c', 'cli/watch.c', 'cli/why.c',
)
init_sources = files(
  'init/command.c', 'init/freeze.c', 'init/hoist.c', 'init/identity.c', 'init/minder.c',
  'init/serve.c',
)
envd_sources = files(
  'envd/accounts.c', 'envd/child.c', 'envd/commands.c', 'envd/connect.c', 'envd/download.c',
  'envd/files.c', 'envd/holder.c', 'envd/meeting.c', 'envd/metrics.c', 'envd/multipart.c',
  'envd/upload.c', 'envd/watch.c',
)
