/* The ONNX importer, from a model file to a checked pipeline. */
#include <jansson.h>
#include <unistd.h>

#include "kernels/onnx/model.pb-c.h"
#include "kernels/package.h"
#include "tests/fuzz/targets.h"

enum {
    WIRE_VARINT = 0,
    WIRE_BYTES = 2
};

static void put_varint(kq_buffer *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        kq_buffer_append(out, &(uint8_t){number | 0x80}, 1);
    kq_buffer_append(out, &(uint8_t){number}, 1);
}

static void put_message(kq_buffer *out, const ProtobufCMessageDescriptor *type, json_t *message);

static void put_field(kq_buffer *out, const ProtobufCFieldDescriptor *field, json_t *value)
{
    put_varint(out, field->id << 3 | (json_is_integer(value) ? WIRE_VARINT : WIRE_BYTES));
    if (json_is_integer(value)) {
        put_varint(out, json_integer_value(value));
        return;
    }
    kq_buffer body = {0};
    if (json_is_object(value))
        put_message(&body, field->descriptor, value);
    else
        kq_buffer_append(&body, json_string_value(value), json_string_length(value));
    put_varint(out, body.size);
    kq_buffer_append(out, body.data, body.size);
    kq_buffer_free(&body);
}

/* Encodes JSON whose keys are the names of model.proto. */
static void put_message(kq_buffer *out, const ProtobufCMessageDescriptor *type, json_t *message)
{
    for (void *at = json_object_iter(message); at; at = json_object_iter_next(message, at)) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(type, json_object_iter_key(at));
        json_t *value = json_object_iter_value(at);
        if (!json_is_array(value))
            put_field(out, field, value);
        for (size_t i = 0; i < json_array_size(value); i++)
            put_field(out, field, json_array_get(value, i));
    }
}

#define Y "'outputs':'y'"
#define INTEGERS(name, values) "{'name':'" name "','kind':7,'integers':" values "}"

static const char *const seed_nodes[] = {
    "{'op':'Conv','inputs':['x','w','b'],'outputs':'c','attributes':" INTEGERS(
        "pads", "[1,0,1,0]") "},{'op':'BatchNormalization','inputs':['c','b','b','b','b']," Y "}",
    "{'op':'MaxPool','inputs':'x'," Y ",'attributes':" INTEGERS("kernel_shape", "[2,2]") "}",
    "{'op':'Shape','inputs':'x','outputs':'s'},{'op':'Reshape','inputs':['x','s']," Y "}",
    "{'op':'Constant','outputs':'k','attributes':{'name':'value','kind':4,'tensor':"
    "{'dims':1,'dtype':7,'integers':1}}},{'op':'Gather','inputs':['x','k']," Y
    ",'attributes':{'name':'axis','kind':2,'integer':2}}",
    "{'op':'Identity','inputs':'i','outputs':'j'},{'op':'Pad','inputs':['x','j']," Y
    ",'attributes':{'name':'mode','kind':3,'text':'edge'}}",
    "{'op':'Cast','inputs':'h','outputs':'f','attributes':{'name':'to','kind':2,'integer':1}},"
    "{'op':'LayerNormalization','inputs':['x','f']," Y "}",
    "{'op':'MatMul','inputs':['x','x'],'outputs':'m'},{'op':'Softmax','inputs':'m'," Y "}",
};

static void add_models(GPtrArray *seeds)
{
    for (size_t i = 0; i < G_N_ELEMENTS(seed_nodes); i++) {
        g_autofree char *text =
            g_strdup_printf("{'opsets':{'version':17},'graph':{'nodes':[%s],'initializers':["
                            "{'name':'w','dims':[1,1,1,1],'dtype':1,'raw':'abc?'},"
                            "{'name':'b','dims':1,'dtype':1,'floats':'abc?'},"
                            "{'name':'h','dims':2,'dtype':10,'small_integers':[15360,16384]},"
                            "{'name':'i','dims':8,'dtype':7,'integers':[0,0,1,0,0,0,0,1]}],"
                            "'inputs':{'name':'x','type':{'tensor':{'dtype':1,'shape':{'axes':"
                            "[{'symbol':'batch'},{'length':1},{'length':2},{'length':2}]}}}},"
                            "'outputs':{'name':'y','type':{'tensor':{'dtype':1}}}}}",
                            seed_nodes[i]);
        json_auto_t *model = json_loads(g_strdelimit(text, "'", '"'), 0, NULL);
        kq_buffer file = {0};
        put_message(&file, &kq_onnx__model__descriptor, model);
        kq_fuzz_add_seed(seeds, &file);
    }
}

/* The importer goes by a file's name, and finds external weights beside it. */
static bool import_model(kq_bytes input)
{
    g_autofree char *folder = g_dir_make_tmp("kernq-fuzz-XXXXXX", NULL);
    g_autofree char *path = g_build_filename(folder, "model.onnx", NULL);
    kq_package package = {0};
    kq_error err;
    bool ok = g_file_set_contents_full(path, input.size ? input.data : "", (gssize)input.size,
                                       G_FILE_SET_CONTENTS_NONE, 0600, NULL) &&
              kq_package_read(&package, path, NULL, &err);
    kq_package_free(&package);
    unlink(path);
    rmdir(folder);
    return ok;
}

const kq_fuzz_target kq_fuzz_onnx = {"onnx", add_models, import_model};
