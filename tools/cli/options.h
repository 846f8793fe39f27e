/* Command-line options as tables, parsed by GOption. Zero always stands for "not given". */
#pragma once

#include <glib.h>

#include "common/record.h"

typedef enum {
    KQ_OPTION_FLAG,     /* bool */
    KQ_OPTION_TEXT,     /* const char * */
    KQ_OPTION_TEXTS,    /* const char *const *, NULL-terminated; the option may be repeated */
    KQ_OPTION_COUNT,    /* uint64_t, from 1 */
    KQ_OPTION_BYTES,    /* uint64_t, from 1; may end in K, M, G or T */
    KQ_OPTION_OPTIONAL, /* kq_optional, from 0 */
    KQ_OPTION_SIGNED,   /* int64_t */
    KQ_OPTION_TIME,     /* int64_t: microseconds since 1970; see kq_parse_time */
} kq_option_type;

/* A group is an array that ends with {0}. */
typedef struct {
    const char *name;
    kq_option_type type;
    void *target;
    const char *placeholder;
    const char *help;
    uint64_t max; /* 0 for none */
} kq_option;

/* Sets the targets of the NULL-terminated `groups`, and takes the options out of `*arguments`. */
bool kq_options_parse(GOptionContext *context, const kq_option *const *groups, char ***arguments,
                      kq_error *err);

/* Adds the options that were given to the command line of a child process. */
void kq_options_forward(const kq_option *group, GStrvBuilder *command);

bool kq_options_parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count,
                            kq_error *err);
bool kq_options_parse_bytes(const char *text, uint64_t *bytes, kq_error *err);
