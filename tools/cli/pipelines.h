/* Pipelines between files and the broker. */
#pragma once

#include "kernels/package.h"
#include "tools/cli/cli.h"

/* Whether an argument is the path of a pipeline file rather than a name. */
bool kq_cli_is_pipeline_file(const char *argument);

/* Reads the file, and compiles its CUDA kernels if it has some and this machine can. */
bool kq_cli_read_package(kq_package *package, const char *path, const kq_package_options *options,
                         kq_error *err);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_package, kq_package_free)

bool kq_cli_add_package(kq_cli *cli, const kq_package *package, bool activate,
                        kernq_pipeline_id *added, kq_error *err);

/* Adds it, and activates it only if its name has no active version. Gives "NAME@VERSION", for
 * g_free. */
char *kq_cli_lend_package(kq_cli *cli, const kq_package *package, kq_error *err);

/* The broker's answer to `pipeline`, with the definition parsed. */
json_t *kq_cli_fetch_pipeline(kq_cli *cli, const char *name, kq_error *err);

/* The inputs that it declares. */
static inline const json_t *kq_cli_inputs_of(const json_t *found)
{
    return json_object_get(json_object_get(found, "definition"), "inputs");
}

/* Fails, with the reason, if the broker has workers and none of them can run the pipeline. */
bool kq_cli_check_runnable(kq_cli *cli, const char *name, kq_error *err);
