#include "database/postgres.h"
#include "sandbox/stewards.h"

#define SOURCE_ROLES "FROM pg_roles WHERE oid >= 16384 AND rolname !~ '^berm_(agent|reader)$'"

/* Each gives statements. */
static const char *const changes[] = {
    "SELECT 'ROLLBACK PREPARED ' || quote_literal(gid) FROM pg_prepared_xacts WHERE database = current_database()",
    "SELECT format('ALTER EVENT TRIGGER %I DISABLE', evtname) FROM pg_event_trigger",
    "SELECT format('DROP USER MAPPING FOR %s SERVER %I', CASE umuser WHEN 0 THEN 'PUBLIC'"
    " ELSE umuser::regrole::text END, srvname) FROM pg_user_mappings",
    "VALUES ('DELETE FROM pg_subscription_rel'), ('DELETE FROM pg_subscription'),"
    " ('DELETE FROM pg_db_role_setting'), ('DELETE FROM pg_parameter_acl'),"
    " ('UPDATE pg_database SET datistemplate = false, datacl = NULL, datconnlimit = -1')",
    "SELECT format('DROP DATABASE %I', datname) FROM pg_database WHERE datname <> current_database()",
    "SELECT 'CREATE ROLE ' || name FROM unnest(ARRAY['" STEWARD_OWNER "', '" STEWARD_READER
    "']) name"
    " WHERE to_regrole(name) IS NULL",
    /* No role keeps a way to the server's files or programs. A view still reads what its owner
       could. */
    "VALUES ('DELETE FROM pg_auth_members WHERE roleid < 16384 AND member >= 16384')",
    "SELECT format('GRANT pg_read_all_data, pg_write_all_data TO %I', rolname) " SOURCE_ROLES
    " AND rolsuper",
    "SELECT format('GRANT %I TO " STEWARD_OWNER "', rolname) " SOURCE_ROLES,
    "VALUES ('UPDATE pg_authid SET rolpassword = NULL, rolvaliduntil = NULL, rolconnlimit = -1'),"
    " ('UPDATE pg_authid SET rolsuper = false, rolcanlogin = false, rolcreaterole = false,"
    " rolcreatedb = false, rolreplication = false WHERE oid >= 16384'),"
    " ('ALTER ROLE " STEWARD_OWNER " LOGIN'), ('ALTER ROLE " STEWARD_READER " LOGIN BYPASSRLS'),"
    " ('GRANT pg_read_all_data TO " STEWARD_READER "'),"
    " ('ALTER ROLE " STEWARD_READER " SET default_transaction_read_only = on')",
};

/* A server empties unlogged tables after a crash, and so in each copy of a running branch. */
static const char make_logged[] =
    "DO $$DECLARE t regclass; moved bool := true; BEGIN WHILE moved LOOP moved := false;"
    " FOR t IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u' LOOP"
    "  BEGIN EXECUTE format('ALTER TABLE %s SET LOGGED', t); moved := true;"
    "  EXCEPTION WHEN invalid_table_definition THEN NULL; END;"
    " END LOOP; END LOOP; END$$";

int postgres_ready(struct postmaster *server, struct database *database, struct error *err)
{
    AUTO_CONNECTION *connection = NULL;

    TRY(postmaster_connect(server, NULL, POSTMASTER_ADMIN, &connection, err));
    for (size_t i = 0; i < COUNT(changes); i++)
        TRY(sql_run_each(connection, err, "%s", changes[i]));
    TRY(sql_run(connection, err, "%s", make_logged));
    TRY(postgres_mask(connection, database, err));
    /* Old rows have secrets. And a page that is frozen is never written just for being read. */
    for (
        const char *const *sql = WORDS(
            "DELETE FROM pg_statistic", "DELETE FROM pg_statistic_ext_data",
            "VACUUM FULL pg_authid, pg_user_mapping, pg_subscription, pg_statistic, pg_statistic_ext_data",
            "ANALYZE", "VACUUM FREEZE");
        *sql; sql++)
        TRY(sql_run(connection, err, "%s", *sql));
    return 0;
}
