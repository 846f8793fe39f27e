/* CurveZMQ keys, and the JSON files that hold them. No error message quotes such a file. */
#pragma once

#include "common/bytes.h"
#include "common/error.h"

enum {
    KQ_CURVE_KEY_BYTES = 32,
    KQ_CURVE_KEY_CHARACTERS = 40
};

/* In ZeroMQ's Z85 notation. */
typedef struct {
    char text[KQ_CURVE_KEY_CHARACTERS + 1];
} kq_curve_key;

bool kq_curve_key_parse(kq_bytes text, kq_curve_key *key, kq_error *err);

typedef struct {
    kq_curve_key public_key;
    kq_curve_key secret_key;
    kq_curve_key broker_key; /* the broker's public key */
} kq_credentials;

/* Makes a new pair, and leaves `broker_key` alone. */
bool kq_credentials_generate(kq_credentials *credentials, kq_error *err);

/* Refuses a file that other users can read. */
bool kq_credentials_load(kq_credentials *credentials, const char *path, kq_error *err);
bool kq_credentials_save(const kq_credentials *credentials, const char *path, kq_error *err);
