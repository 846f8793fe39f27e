/* The parsers of files that users give. */
#include <sys/mman.h>
#include <unistd.h>

#include "common/pack.h"
#include "kernels/format/safetensors.h"
#include "kernels/pipeline.h"
#include "tests/fuzz/targets.h"
#include "tools/cli/npy.h"
#include "tools/replay/bundle.h"

const char kq_fuzz_definition[] =
    "{\"name\":\"p\",\"dims\":{\"n\":8},\"inputs\":{\"x\":{\"dtype\":\"float32\",\"shape\":[\"n\"]}"
    ","
    "\"g\":{\"dtype\":\"float32\",\"shape\":[],\"default\":2}},"
    "\"state\":{\"s\":{\"dtype\":\"float32\",\"shape\":[],\"next\":\"g\"}},"
    "\"steps\":[{\"op\":\"Mul\",\"in\":[\"x\",\"s\"],\"out\":[\"y\"]}],\"outputs\":[\"y\"]}";

void kq_fuzz_add_piece(kq_buffer *input, kq_buffer *piece)
{
    kq_buffer_append(input, &(uint16_t){piece->size}, sizeof(uint16_t));
    kq_buffer_append(input, piece->data, piece->size);
    kq_buffer_free(piece);
}

bool kq_fuzz_next_piece(kq_bytes *input, kq_bytes *piece)
{
    uint16_t size;
    if (input->size < sizeof size)
        return false;
    memcpy(&size, input->data, sizeof size);
    *piece = kq_bytes_slice(*input, sizeof size, MIN(size, input->size - sizeof size));
    *input =
        kq_bytes_slice(*input, sizeof size + piece->size, input->size - sizeof size - piece->size);
    return true;
}

/* Reading the data lets the sanitizer see whether it is all there. */
static bool check_tensor(const kq_tensor *tensor)
{
    g_assert(tensor->data.size ==
             (size_t)kq_shape_count(&tensor->shape) * kq_dtype_size(tensor->dtype));
    g_free(g_memdup2(tensor->data.data, tensor->data.size));
    return true;
}

/* ---- Pipelines ---- */

static void add_pipelines(GPtrArray *seeds)
{
    static const char *const steps[] = {
        "'op':'MatMul','in':['x','x']",
        "'op':'Gemm','in':['x','x','x'],'attrs':{'transB':1,'alpha':0.5}",
        "'op':'ReduceMean','in':['x','i'],'attrs':{'keepdims':0}",
        "'op':'Slice','in':['x','i','i','i','i']",
        "'op':'Pad','in':['x','p'],'attrs':{'mode':'reflect'}",
        "'op':'Transpose','in':['x'],'attrs':{'perm':[1,0]}",
        "'op':'Concat','in':['x','x'],'attrs':{'axis':-1}",
        "'op':'Softmax','in':['x'],'attrs':{'axis':0}",
        "'op':'Cast','in':['x'],'attrs':{'to':'int8'}",
        "'op':'RandomNormal','in':[],'attrs':{'shape':['(n+1)/2',3]}",
        "'op':'Expand','in':['i','p']",
    };
    g_ptr_array_add(seeds, g_bytes_new_static(kq_fuzz_definition, strlen(kq_fuzz_definition)));
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        char *text = g_strdup_printf(
            "{'name':'p','dims':{'n':4},'inputs':{'x':{'dtype':'float32','shape':['n','n']}},"
            "'constants':{'i':{'dtype':'int64','shape':[1],'values':[1]},"
            "'p':{'dtype':'int64','shape':[4],'values':[1,0,'n/4',1]}},"
            "'steps':[{%s,'out':['y']}],'outputs':['y']}",
            steps[i]);
        g_ptr_array_add(seeds, g_bytes_new_take(g_strdelimit(text, "'", '"'), strlen(text)));
    }
}

static bool parse_pipeline(kq_bytes input)
{
    kq_error err;
    kq_pipeline *pipeline = kq_pipeline_parse(input, &err);
    if (!pipeline)
        return false;
    for (uint32_t size = 0; size < 3; size++) {
        kq_dims dims = *kq_pipeline_largest(pipeline);
        dims.values[0] = MIN(dims.values[0], size);
        kq_layout_free(kq_pipeline_layout(pipeline, &dims, &err));
    }
    kq_pipeline_free(pipeline);
    return true;
}

const kq_fuzz_target kq_fuzz_pipeline = {"pipeline", add_pipelines, parse_pipeline};

/* ---- .npy ---- */

static void add_arrays(GPtrArray *seeds)
{
    static const uint8_t data[48] = {1, 2, 3};
    for (kq_dtype dtype = 0; dtype < KQ_DTYPE_COUNT; dtype++) {
        kq_buffer file = {0};
        kq_npy_encode(&(kq_tensor){dtype, {2, {2, 3}}, {data, 6 * kq_dtype_size(dtype)}}, &file);
        char *order = memmem(file.data, file.size, "False", 5);
        if (order && dtype % 2)
            memcpy(order, (char[]){'T', 'r', 'u', 'e', ' '}, 5);
        kq_fuzz_add_seed(seeds, &file);
    }
}

static bool parse_array(kq_bytes input)
{
    g_autofree void *file = g_memdup2(input.data, input.size);
    kq_tensor tensor;
    kq_error err;
    return kq_npy_decode(file, input.size, &tensor, &err) && check_tensor(&tensor);
}

const kq_fuzz_target kq_fuzz_npy = {"npy", add_arrays, parse_array};

/* ---- safetensors ---- */

static void add_weights(GPtrArray *seeds)
{
    const char *table = "{\"a\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]},"
                        "\"b\":{\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[8,9]},"
                        "\"__metadata__\":{\"format\":\"pt\"}}";
    kq_buffer file = {0};
    kq_buffer_append(&file, &(uint64_t){strlen(table)}, sizeof(uint64_t));
    kq_buffer_append(&file, table, strlen(table));
    kq_buffer_append(&file, "123456789", 9);
    kq_fuzz_add_seed(seeds, &file);
}

static bool parse_weights(kq_bytes input)
{
    kq_safetensors weights = {0};
    kq_tensor tensor;
    kq_error err;
    bool ok = kq_safetensors_open(&weights, input, &err);
    for (void *entry = ok ? json_object_iter(weights.table) : NULL; entry;
         entry = json_object_iter_next(weights.table, entry))
        if (kq_safetensors_get(&weights, json_object_iter_key(entry), &tensor, &err))
            check_tensor(&tensor);
    json_decref(weights.table);
    return ok;
}

const kq_fuzz_target kq_fuzz_safetensors = {"safetensors", add_weights, parse_weights};

/* ---- Bundles ---- */

static void add_bundle(GPtrArray *seeds)
{
    const kq_cue cues[] = {
        {KQ_CUE_VERSION, .version = {1, kq_text(kq_fuzz_definition)}},
        {KQ_CUE_PLATFORM, .platform = {1, kq_text("cpu")}},
        {KQ_CUE_JOB, .job = {.id = 1,
                             .version = 1,
                             .platform = 1,
                             .status = KQ_DONE,
                             .timeout_ms = 9,
                             .dims = {"\1\0\0", 4},
                             .inputs = kq_text("12345678"),
                             .outputs = kq_text("1234"),
                             .stream = kq_text("s"),
                             .slot = 1,
                             .start = KQ_START_INITIAL}},
        {KQ_CUE_FORGET},
        {KQ_CUE_END},
    };
    kq_buffer input = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(cues); i++) {
        kq_buffer row = {0};
        kq_record_write_row(kq_cue_schema(cues[i].type), cues[i].type, &cues[i], &row);
        kq_fuzz_add_piece(&input, &row);
    }
    kq_fuzz_add_seed(seeds, &input);
}

static bool copy_bundle(kq_bytes file)
{
    int fd = memfd_create("bundle", MFD_CLOEXEC);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    FILE *nowhere = fopen("/dev/null", "we");
    kq_bundle_contents contents;
    kq_error err;
    bool ok = write(fd, file.data, file.size) == (ssize_t)file.size &&
              kq_bundle_write(nowhere, kq_bundle_source(path), &contents, &err);
    fclose(nowhere);
    close(fd);
    return ok;
}

/* Once as it is, and once with each piece framed as a sound record. */
static bool parse_bundle(kq_bytes input)
{
    const char *magic = "kernq bundle 1\n";
    kq_buffer file = {0};
    kq_buffer_append(&file, magic, strlen(magic));
    kq_buffer_append(&file, input.data, input.size);
    copy_bundle(kq_buffer_bytes(&file));
    file.size = strlen(magic);
    for (kq_bytes row; kq_fuzz_next_piece(&input, &row);) {
        kq_buffer_append(&file, (uint64_t[]){row.size, kq_digest(row)}, 2 * sizeof(uint64_t));
        kq_buffer_append(&file, row.data, row.size);
    }
    bool ok = copy_bundle(kq_buffer_bytes(&file));
    kq_buffer_free(&file);
    return ok;
}

const kq_fuzz_target kq_fuzz_bundle = {"bundle", add_bundle, parse_bundle};
