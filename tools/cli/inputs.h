/* A job's inputs, from arguments and files. */
#pragma once

#include "tools/cli/cli.h"

typedef struct {
    GArray *items;    /* of kernq_input */
    GPtrArray *owned; /* what they point to */
    GArray *sounds;   /* the items that are sound files, until they are decoded */
} kq_cli_inputs;

kq_cli_inputs kq_cli_new_inputs(void);
void kq_cli_clear_inputs(kq_cli_inputs *inputs); /* Accepts {0}. */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(kq_cli_inputs, kq_cli_clear_inputs)

/* Has the inputs g_free the memory, which it returns. */
void *kq_cli_own(kq_cli_inputs *inputs, void *memory);

/* Gives the name in NAME=VALUE, which the inputs own, and points `value` at the rest. */
const char *kq_cli_split_input(kq_cli_inputs *inputs, const char *argument, const char **value,
                               kq_error *err);
bool kq_cli_is_number(const char *value);

/* A value is a number, @JOB:OUTPUT, or the path of a .npy or WAV file. The name and the value must
 * outlive the inputs. */
bool kq_cli_add_value(kq_cli_inputs *inputs, const char *name, const char *value, kq_error *err);
bool kq_cli_add_file(kq_cli_inputs *inputs, const char *name, const char *path, kq_error *err);
void kq_cli_add_input(kq_cli_inputs *inputs, kernq_input input);
void kq_cli_add_missing(kq_cli_inputs *inputs, const kq_cli_inputs *others); /* borrows them */

/* Starts the inputs from NAME=VALUE arguments. Clear them also after a failure. */
bool kq_cli_read_inputs(kq_cli_inputs *inputs, char *const *arguments, kq_error *err);

/* `declared` is a pipeline's inputs, as from kq_cli_inputs_of. Sounds take their form from it. */
const json_t *kq_cli_declared_input(const json_t *declared, const char *name, kq_error *err);
bool kq_cli_decode_sounds(kq_cli_inputs *inputs, const json_t *declared, kq_error *err);

void kq_cli_attach_inputs(kernq_job *job, const kq_cli_inputs *inputs);
