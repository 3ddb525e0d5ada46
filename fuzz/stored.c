/*
 * What is in the state directory may be damaged. The parts are a record in JSON, two tables, and
 * other content. Each reader takes them or refuses, what it took can be used, and a journal's way
 * back touches nothing beside the workspace.
 */
#include "machine/modules.h"
#include "machine/snapshot.h"
#include "parts.h"
#include "sandbox/heads.h"
#include "scratch.h"
#include "wire/proposal.h"
#include "workspace/journal.h"
#include "workspace/table.h"

static void put(int dir, const char *name, const struct buf *bytes)
{
    REQUIRE(file_create(dir, name, bytes->data, bytes->len, 0600) == 0);
}

/* Once it is written anew, each of its paths is found. */
static void check_table(int dir)
{
    AUTO_TABLE table = TABLE_INIT;
    AUTO_TABLE again = TABLE_INIT;
    AUTO_DRAFT draft = {0};
    AUTO_STRV names = {0};
    struct error err;

    if (table_open(dir, JOURNAL_BEFORE, &table, &err) < 0)
        return;
    table_list(&table, "", &names);
    table_draft_add_all(&draft, &table);
    REQUIRE(table_draft_write(&draft, dir, "again", false, &err) == 0);
    REQUIRE(table_open(dir, "again", &again, &err) == 0 && again.count <= table.count);
    for (size_t i = 0; i < table.count; i++) {
        REQUIRE(table_find(&again, table_path(&table, i)));
        REQUIRE(*entry_type_name(&table.records[i].entry));
    }
}

static void check_journal(int top)
{
    AUTO_JOURNAL journal = JOURNAL_INIT;
    AUTO(transition_free) struct transition back = {0};
    AUTO_FD backup = -1;
    struct error err;

    if (journal_load(top, "record", &journal, &err) < 0)
        return;
    FOR_EACH (move, &journal.moves) {
        REQUIRE(move->top && move->ref);
        for (size_t i = 0; i < move->entries[MOVE_AFTER].count; i++)
            for (int side = MOVE_BEFORE; side <= MOVE_AFTER; side++)
                refmove_index_has(&(struct strv){0}, move->entries[side].items[i]);
    }
    /* Moving them would run git. */
    refmoves_free(&journal.moves);
    AUTO_FD workspace = dir_make(top, "workspace", 0755);
    REQUIRE(file_create(workspace, "file", "new", 3, 0644) == 0 &&
            mkdirat(workspace, "dir", 0755) == 0 &&
            symlinkat("../../outside", workspace, "out") == 0);
    if (journal_plan_revert(&journal, workspace, journal.sandbox_epoch & 1, &back, &backup, &err) ==
        0)
        journal_revert(&journal, &back, workspace, &err);
}

static void check_sandbox(int top)
{
    AUTO_SANDBOX sandbox = SANDBOX_INIT;
    AUTO_STRV prefixes = {0};
    AUTO_HEAD head = {0};
    struct error err;

    if (sandbox_read_copy(&(struct sandbox){.name = "box"}, top, "record", &sandbox, &err) < 0)
        return;
    heads_list(&sandbox, &prefixes);
    STRV_EACH (prefix, &prefixes)
        REQUIRE(heads_find(&sandbox, prefix, &head));
    REQUIRE(sandbox_save(&sandbox, false, &err) == 0 && sandbox_reload(&sandbox, &err) == 0);
}

static void check_machine(int dir, const struct buf *content)
{
    AUTO_FD file = file_open_regular(dir, JOURNAL_BEFORE ".data");
    AUTO_MODULES modules = {0};
    AUTO_BUF devices = {0};
    struct snapshot_header header;
    struct error err;

    if (snapshot_read_header(file, &header, &err) == 0)
        snapshot_read_devices(file, &header, &devices, &err);
    if (!buf_has(content, "depends="))
        return;
    for (const char *const *name = WORDS("virtio_mmio.ko", "virtio-console.ko", "fuse.ko"); *name;
         name++)
        put(dir, *name, content);
    if (modules_gather(&(struct kernel){"1", NULL, SCRATCH_TOP "/record"}, &modules, &err) == 0)
        REQUIRE(modules.count == 3);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_PARTS parts = parts_split(data, size);
    AUTO_FD top = scratch_begin();
    AUTO_FD dir = dir_make(top, "record", 0700);
    AUTO_PROPOSAL proposal = {0};
    struct error err;

    put(dir, JOURNAL_FILE, &parts.part[0]);
    REQUIRE(linkat(dir, JOURNAL_FILE, dir, SANDBOX_FILE, 0) == 0 &&
            linkat(dir, JOURNAL_FILE, dir, "proposal.json", 0) == 0);
    put(dir, JOURNAL_BEFORE, &parts.part[1]);
    put(dir, "after", &parts.part[2]);
    put(dir, JOURNAL_BEFORE ".data", &parts.part[3]);

    check_table(dir);
    check_journal(top);
    check_sandbox(top);
    check_machine(dir, &parts.part[3]);
    if (proposal_read(&proposal, dir, false, &err) == 0)
        proposal_is_empty(&proposal);
    scratch_end();
    return 0;
}
