#include <inttypes.h>
#include <unistd.h>

#include "broker/folder.h"
#include "common/clock.h"
#include "journal/backup.h"
#include "journal/salvage.h"
#include "tools/cli/local.h"
#include "tools/cli/print.h"
#include "tools/cli/progress.h"
#include "tools/cli/settings.h"
#include "tools/verbs/verbs.h"

typedef struct {
    const kq_cli *cli;
    kq_progress progress;
    json_t *damage;
    kq_survey_totals totals;
} findings;

static void note_damage(const char *description, uint64_t lost_bytes G_GNUC_UNUSED, void *data)
{
    findings *found = data;
    kq_progress_end(&found->progress);
    if (found->cli->json)
        json_array_append_new(found->damage, kq_json_of_text(description));
    else
        kq_print_line("%s", description);
}

static void note_progress(uint64_t block, uint64_t end_block, void *data)
{
    findings *found = data;
    found->progress.total = end_block;
    kq_progress_set(&found->progress, block);
}

static kq_surveyor begin_survey(findings *found, const kq_cli *cli)
{
    *found = (findings){cli, kq_progress_begin("blocks", 1), json_array()};
    return (kq_surveyor){.on_damage = note_damage, .on_progress = note_progress, .data = found};
}

static bool end_survey(findings *found, kq_cli *cli, bool ok, const char *action)
{
    const kq_survey_totals *totals = &found->totals;
    json_auto_t *report = json_pack("{s:I, s:I, s:o}", "events", (json_int_t)totals->events,
                                    "bytes", (json_int_t)totals->bytes, "damage", found->damage);
    g_autofree char *size = g_format_size_full(totals->bytes, G_FORMAT_SIZE_IEC_UNITS);
    kq_progress_end(&found->progress);
    if (ok && cli->json)
        kq_print_json(report);
    else if (ok)
        kq_print_line("%s %" PRIu64 " sound events (%s); %s", action, totals->events, size,
                      totals->damage ? "the damage is listed above" : "nothing is damaged");
    if (ok && totals->damage)
        cli->exit_code = KQ_EXIT_FAILED;
    return ok;
}

static bool verify(kq_cli *cli, kq_error *err)
{
    findings found;
    kq_surveyor surveyor = begin_survey(&found, cli);
    kq_journal *journal = kq_survey_open(cli->dir, &surveyor, &found.totals, err);
    if (journal)
        kq_survey(journal, KQ_FIRST_BLOCK, kq_journal_end(journal), &surveyor, &found.totals);
    kq_journal_close(journal);
    return end_survey(&found, cli, journal != NULL, "read");
}

static bool holds(const char *dir, const char *name)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool salvage(kq_cli *cli, kq_error *err)
{
    const char *dest = cli->arguments[0];
    if (holds(dest, "journal"))
        return kq_fail(err, KQ_ERR_CONFLICT, "%s already holds a journal; name a new folder", dest);
    int lock_fd = kq_folder_claim(dest, err);
    if (lock_fd < 0)
        return false;
    findings found;
    kq_surveyor surveyor = begin_survey(&found, cli);
    bool ok = kq_salvage(cli->dir, dest, &surveyor, &found.totals, err) &&
              kq_folder_copy_key(cli->dir, dest, err);
    close(lock_fd);
    return end_survey(&found, cli, ok, "found");
}

static const kq_column backup_columns[] = {
    {"files copied", "copied_files", KQ_CELL_NUMBER},
    {"bytes copied", "copied_bytes", KQ_CELL_BYTES},
    {"files unchanged", "kept_files", KQ_CELL_NUMBER},
    {0},
};

static void print_report(const kq_cli *cli, const kq_column *columns, const json_t *report)
{
    if (cli->json)
        kq_print_json(report);
    else
        kq_print_record(columns, report);
}

/* A broker leaves its reserve wherever it has run, and may have added to the journal there. */
static bool backup(kq_cli *cli, kq_error *err)
{
    const char *dest = cli->arguments[0];
    kq_backup_totals totals = {0};
    if (holds(dest, "reserve"))
        return kq_fail(err, KQ_ERR_CONFLICT,
                       "a broker has run on %s, so it is no longer a backup; name another folder",
                       dest);
    int lock_fd = kq_folder_claim(dest, err);
    if (lock_fd < 0)
        return false;
    bool ok = kq_backup(cli->dir, dest, &totals, err) && kq_folder_copy_key(cli->dir, dest, err);
    close(lock_fd);
    json_auto_t *report = json_pack(
        "{s:I, s:I, s:I}", "copied_files", (json_int_t)totals.copied_files, "copied_bytes",
        (json_int_t)totals.copied_bytes, "kept_files", (json_int_t)totals.kept_files);
    if (ok)
        print_report(cli, backup_columns, report);
    return ok;
}

static const kq_column prune_columns[] = {
    {"freed", "freed_bytes", KQ_CELL_BYTES},
    {"replay and keys reach back to job", "first_id", KQ_CELL_NUMBER},
    {"and to", "first_ms", KQ_CELL_DATE_MS},
    {0},
};

static bool prune(kq_cli *cli, kq_error *err)
{
    kq_retention retention;
    g_auto(kq_local_queue) queue = {0};
    if (!kq_settings_retention(&retention, err) || !kq_local_broker_start(&queue, cli, err))
        return false;
    kq_collection *fields = kq_cli_begin(cli, "prune");
    if (retention.has_age)
        kq_pack_int(kq_key(fields, "age_ms"), retention.age_us / KQ_MS);
    kq_put_nonzero(fields, "bytes", retention.bytes);
    cli->patience_ms = KQ_CLI_ENDLESS_MS;
    json_auto_t *reply = kq_cli_ask_json(cli, err);
    if (reply)
        print_report(cli, prune_columns, reply);
    return reply != NULL;
}

const kq_verb kq_verb_journal_verify = {
    .name = "journal verify",
    .usage = "",
    .summary = "Check every record of the journal, and list what is damaged or missing",
    .details = "It reads the folder directly, and is safe beside a running broker.",
    .example = "kernq journal verify --dir /var/lib/kernq",
    .run = verify,
};

const kq_verb kq_verb_journal_backup = {
    .name = "journal backup",
    .usage = "DEST",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Make or update a copy that opens as a data folder",
    .details = "It is safe beside a running broker, and copies only the files that have changed.",
    .example = "kernq journal backup /backup/kernq",
    .run = backup,
};

const kq_verb kq_verb_journal_salvage = {
    .name = "journal salvage",
    .usage = "DEST",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Copy all that is sound to a new data folder, and list what is not",
    .example = "kernq journal salvage --dir damaged rescued",
    .run = salvage,
};

const kq_verb kq_verb_journal_prune = {
    .name = "journal prune",
    .usage = "",
    .summary = "Delete the journal's oldest files, keeping what is still needed",
    .details = "Without --retain it goes by the broker's.",
    .example = "kernq journal prune --retain 30d",
    .options = {kq_retention_options},
    .run = prune,
};
