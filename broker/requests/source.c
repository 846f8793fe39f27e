#include "broker/requests/source.h"

#include <math.h>

static const kq_field reference_fields[] = {
    KQ_FIELD(kq_reference, job, KQ_UINT, .required = true, .min = 1),
    KQ_FIELD(kq_reference, output, KQ_STRING, .required = true, .max = KQ_MAX_LABEL_BYTES),
};

bool kq_value_is_reference(const kq_value *value)
{
    return value->type == MSGPACK_OBJECT_MAP && value->via.map.size <= 2 &&
           (kq_value_find(value, "job") || kq_value_find(value, "output"));
}

bool kq_value_reference(const kq_value *value, kq_reference *reference, kq_error *err)
{
    *reference = (kq_reference){0};
    return kq_record_read_map(KQ_SCHEMA(reference_fields), value, reference, err);
}

static uint64_t digest_of_number(kq_number number, uint64_t seed)
{
    double halves[] = {(double)number, isfinite(number) ? (double)(number - (double)number) : 0};
    return kq_digest_seeded((kq_bytes){halves, sizeof halves}, seed);
}

static uint64_t digest_of_tensor(const kq_tensor *type, kq_bytes data, uint64_t seed)
{
    if (type->shape.rank == 0)
        return digest_of_number(kq_number_load(type->dtype, data.data), seed);
    kq_bytes shape = {type->shape.dims, type->shape.rank * sizeof type->shape.dims[0]};
    return kq_digest_seeded(shape, seed + type->dtype + kq_digest(data));
}

static bool digest_value(const kq_value *value, uint64_t *digest, kq_error *err)
{
    kq_number number;
    kq_tensor tensor;
    kq_reference source;
    if (kq_value_number(value, &number)) {
        *digest = digest_of_number(number, *digest);
    } else if (kq_value_is_reference(value)) {
        if (!kq_value_reference(value, &source, err))
            return false;
        *digest = kq_digest_seeded(source.output, *digest + source.job);
    } else if (!kq_value_tensor(value, &tensor, err)) {
        return false;
    } else {
        *digest = digest_of_tensor(&tensor, tensor.data, *digest);
    }
    return true;
}

static uint64_t fingerprint_bare(const kq_pattern *pattern, kq_bytes data)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < pattern->count; i++) {
        const kq_pattern_entry *entry = &pattern->entries[i];
        sum +=
            digest_of_tensor(&entry->tensor, kq_pattern_slice(entry, data), kq_digest(entry->name));
    }
    return sum;
}

bool kq_job_source_fingerprint(const kq_job_source *source, uint64_t *fingerprint, kq_error *err)
{
    const kq_value *map = source->map;
    *fingerprint = source->pattern ? fingerprint_bare(source->pattern, source->data) : 0;
    if (map && map->type != MSGPACK_OBJECT_MAP)
        return kq_value_refuse(map, "a map of name to tensor", err) || kq_fail_in(err, "inputs");
    for (size_t entry = 0; map && entry < map->via.map.size; entry++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[entry];
        if (pair->key.type != MSGPACK_OBJECT_STR || pair->val.type == MSGPACK_OBJECT_NIL)
            continue;
        kq_bytes name = kq_value_bytes(&pair->key);
        uint64_t digest = kq_digest(name);
        if (!digest_value(&pair->val, &digest, err))
            return kq_fail_in(err, "input \"%.*s\"", KQ_TEXT(name));
        *fingerprint += digest;
    }
    return true;
}
