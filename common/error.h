/* Errors. The failing call sets the code, callers add context, and the outermost one reports. */
#pragma once

#include <stdbool.h>

typedef enum {
    KQ_OK,
    KQ_ERR_INVALID,     /* the input is wrong */
    KQ_ERR_NOT_FOUND,   /* no such pipeline, job, stream or file */
    KQ_ERR_CONFLICT,    /* it contradicts something already recorded */
    KQ_ERR_TOO_LARGE,   /* past a stated limit */
    KQ_ERR_FULL,        /* no room now; the same request may pass later */
    KQ_ERR_DENIED,      /* not allowed */
    KQ_ERR_UNAVAILABLE, /* a broker, device or earlier request is not there yet */
    KQ_ERR_CORRUPT,     /* stored data is damaged */
    KQ_ERR_IO,          /* a system call failed */
    KQ_ERR_MEMORY,      /* the device is out of memory, and still usable */
    KQ_ERR_DEVICE,      /* the device failed; only a new process can use it again */
} kq_code;

typedef struct {
    kq_code code;       /* for programs */
    char message[1024]; /* for people: "job 42: upload input: out of device memory" */
} kq_error;

#define KQ_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void kq_error_set(kq_error *err, kq_code code, const char *format, ...) KQ_PRINTF(3);

/* Sets KQ_ERR_IO, or KQ_ERR_NOT_FOUND or KQ_ERR_FULL where errno says so, and appends its text. */
void kq_error_set_errno(kq_error *err, const char *format, ...) KQ_PRINTF(2);

/* Puts "context: " before the message. */
void kq_error_prefix(kq_error *err, const char *format, ...) KQ_PRINTF(2);

/* Forms for `return kq_fail(...)`. As macros, they show analysers that the value is false. */
#define kq_fail(...) (kq_error_set(__VA_ARGS__), false)
#define kq_fail_errno(...) (kq_error_set_errno(__VA_ARGS__), false)
#define kq_fail_in(...) (kq_error_prefix(__VA_ARGS__), false)

/* The code's name on the wire, such as "not_found". An unknown name gives KQ_ERR_IO. */
const char *kq_code_name(kq_code code);
kq_code kq_code_from_name(const char *name);
bool kq_code_is_retryable(kq_code code);
