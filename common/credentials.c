#include "common/credentials.h"

#include <glib.h>
#include <jansson.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "common/files.h"

bool kq_curve_key_parse(kq_bytes text, kq_curve_key *key, kq_error *err)
{
    uint8_t bytes[KQ_CURVE_KEY_BYTES];
    g_autofree char *word = kq_bytes_to_string(text);
    if (strlen(word) != KQ_CURVE_KEY_CHARACTERS || !g_str_is_ascii(word) ||
        !zmq_z85_decode(bytes, word))
        return kq_fail(err, KQ_ERR_INVALID, "expected a key of %d Z85 characters",
                       KQ_CURVE_KEY_CHARACTERS);
    g_strlcpy(key->text, word, sizeof key->text);
    return true;
}

bool kq_credentials_generate(kq_credentials *credentials, kq_error *err)
{
    return zmq_curve_keypair(credentials->public_key.text, credentials->secret_key.text) == 0 ||
           kq_fail(err, KQ_ERR_IO, "make a key: %s", zmq_strerror(errno));
}

static bool read_key(const json_t *file, const char *field, kq_curve_key *key, kq_error *err)
{
    return kq_curve_key_parse(kq_text(json_string_value(json_object_get(file, field))), key, err) ||
           kq_fail_in(err, "%s", field);
}

static bool read_keys(const json_t *file, kq_credentials *credentials, kq_error *err)
{
    kq_curve_key derived;
    if (!read_key(file, "public_key", &credentials->public_key, err) ||
        !read_key(file, "secret_key", &credentials->secret_key, err) ||
        !read_key(file, "broker_key", &credentials->broker_key, err))
        return false;
    return (zmq_curve_public(derived.text, credentials->secret_key.text) == 0 &&
            g_str_equal(derived.text, credentials->public_key.text)) ||
           kq_fail(err, KQ_ERR_INVALID, "public_key and secret_key are not a pair");
}

/* A secret that was given in place of its file's name must not be echoed. */
static bool refuse_path(const char *path, kq_error *err)
{
    kq_error_set_errno(err, "key file %s", path);
    if (strstr(path, "secret_key\"") ||
        (!g_str_has_suffix(path, ".key") &&
         kq_curve_key_parse(kq_text(path), &(kq_curve_key){0}, &(kq_error){0})))
        kq_error_set(err, KQ_ERR_INVALID, "expected the name of a key file, not the key itself");
    return false;
}

bool kq_credentials_load(kq_credentials *credentials, const char *path, kq_error *err)
{
    struct stat status;
    json_error_t problem;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return refuse_path(path, err);
    if (status.st_mode & 077)
        return kq_fail(err, KQ_ERR_DENIED,
                       "key file %s: other users have access to it; `chmod 600` it", path);
    json_auto_t *file = json_load_file(path, JSON_REJECT_DUPLICATES, &problem);
    if (!file)
        return kq_fail(err, KQ_ERR_INVALID, "key file %s: line %d is not valid JSON", path,
                       problem.line);
    return read_keys(file, credentials, err) || kq_fail_in(err, "key file %s", path);
}

bool kq_credentials_save(const kq_credentials *credentials, const char *path, kq_error *err)
{
    /* Z85 has no character that JSON would escape. */
    g_autofree char *text = g_strdup_printf(
        "{\n  \"public_key\": \"%s\",\n  \"secret_key\": \"%s\",\n  \"broker_key\": \"%s\"\n}\n",
        credentials->public_key.text, credentials->secret_key.text, credentials->broker_key.text);
    return kq_file_replace(path, kq_text(text), err);
}
