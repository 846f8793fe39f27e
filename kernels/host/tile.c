/* Loops over the shared tables of elements and formulas. */
#include "kernels/host/host.h"
#include "kernels/math/arithmetic.h"

/* Moves `count` elements between a tile, from position `at`, and strided memory. */
typedef void mover(void *tile, int at, void *memory, int64_t stride, int count);

#define DEFINE_MOVERS(constant, name, stored, domain, widened, narrowed)                           \
    static void load_##name(void *tile, int at, void *memory, int64_t stride, int count)           \
    {                                                                                              \
        kq_##domain *restrict wide = (kq_##domain *)tile + at;                                     \
        const kq_stored_##name *elements = memory;                                                 \
        for (int i = 0; i < count; i++)                                                            \
            wide[i] = kq_widen_##name(elements[i * stride]);                                       \
    }                                                                                              \
    static void store_##name(void *tile, int at, void *memory, int64_t stride, int count)          \
    {                                                                                              \
        const kq_##domain *wide = (kq_##domain *)tile + at;                                        \
        kq_stored_##name *restrict elements = memory;                                              \
        for (int i = 0; i < count; i++)                                                            \
            elements[i * stride] = kq_narrow_##name(wide[i]);                                      \
    }                                                                                              \
    static void round_##name(void *tile, int count)                                                \
    {                                                                                              \
        kq_##domain *wide = tile;                                                                  \
        for (int i = 0; i < count; i++)                                                            \
            wide[i] = kq_widen_##name(kq_narrow_##name(wide[i]));                                  \
    }
KQ_ELEMENTS(DEFINE_MOVERS)

#define ELEMENT_ROW(constant, name, stored, domain, widened, narrowed)                             \
    [constant] = {load_##name, store_##name, round_##name, sizeof(stored)},

static const struct {
    mover *load;
    mover *store;
    void (*narrow)(void *tile, int count);
    int64_t size;
} element_loops[KQ_DTYPE_COUNT] = {KQ_ELEMENTS(ELEMENT_ROW)};

static void walk(mover *move, void *tile, const kq_view *view, char *first, int64_t start,
                 int count)
{
    int last = view->shape.rank - 1;
    for (int done = 0; done < count;) {
        int64_t rest = start + done;
        int64_t offset = 0;
        int64_t room = count - done;
        for (int axis = last; axis > 0; axis--) {
            int64_t position = rest % view->shape.dims[axis];
            room = axis == last ? MIN(room, view->shape.dims[axis] - position) : room;
            offset += position * view->strides[axis];
            rest /= view->shape.dims[axis];
        }
        offset += rest * view->strides[0];
        move(tile, done, first + offset * element_loops[view->dtype].size, view->strides[last],
             (int)room);
        done += (int)room;
    }
}

void kq_tile_load(void *tile, const kq_view *view, const void *first, int64_t start, int count)
{
    walk(element_loops[view->dtype].load, tile, view, (char *)first, start, count);
}

void kq_tile_store(const void *tile, const kq_view *view, void *first, int64_t start, int count)
{
    walk(element_loops[view->dtype].store, (void *)tile, view, first, start, count);
}

void kq_tile_gather(void *tile, const kq_view *view, const void *first, int64_t start, int count,
                    const long long *offsets)
{
    size_t wide_bytes = kq_domain_bytes(kq_domain_of(view->dtype));
    for (int done = 0, run; done < count; done += run) {
        for (run = 1; done + run < count && offsets[done + run] == offsets[done]; run++)
            continue;
        kq_tile_load((char *)tile + done * wide_bytes, view,
                     (const char *)first + offsets[done] * element_loops[view->dtype].size,
                     start + done, run);
    }
}

#define DEFINE_LOOP(name, domain)                                                                  \
    KQ_VECTORIZED static void apply_##name##_##domain(void *tile, const void *const args[3],       \
                                                      int count)                                   \
    {                                                                                              \
        kq_##domain *restrict result = tile;                                                       \
        const kq_##domain *a = args[0];                                                            \
        const kq_##domain *b = args[1];                                                            \
        const kq_##domain *c = args[2];                                                            \
        for (int i = 0; i < count; i++)                                                            \
            result[i] = kq_##name##_##domain(a[i], b[i], c[i]);                                    \
    }
#define DEFINE_LOOPS(name, real, integer)                                                          \
    DEFINE_LOOP(name, f32) DEFINE_LOOP(name, f64) DEFINE_LOOP(name, i64) DEFINE_LOOP(name, u64)
KQ_FORMULAS(DEFINE_LOOPS)

#define FORMULA_ROW(name, real, integer)                                                           \
    {apply_##name##_f32, apply_##name##_f64, apply_##name##_i64, apply_##name##_u64},

void kq_tile_apply(kq_formula formula, kq_domain domain, void *tile, const void *const args[3],
                   int count)
{
    static void (*const loops[][KQ_DOMAIN_COUNT])(void *, const void *const[3],
                                                  int) = {KQ_FORMULAS(FORMULA_ROW)};
    loops[formula][domain](tile, args, count);
}

#define DEFINE_CONVERTER(to, from, converted)                                                      \
    static void convert_##to##_##from(void *tile, const void *source, int count)                   \
    {                                                                                              \
        for (int i = 0; i < count; i++)                                                            \
            ((kq_##to *)tile)[i] = kq_##to##_from_##from(((const kq_##from *)source)[i]);          \
    }
KQ_CONVERSIONS(DEFINE_CONVERTER)

#define CONVERTER_ROW(to, from, converted)                                                         \
    [KQ_DOMAIN_##to][KQ_DOMAIN_##from] = convert_##to##_##from,

void kq_tile_cast(kq_dtype dtype, void *tile, kq_domain from, const void *source, int count)
{
    static void (*const converters[KQ_DOMAIN_COUNT][KQ_DOMAIN_COUNT])(void *, const void *, int) = {
        KQ_CONVERSIONS(CONVERTER_ROW)};
    converters[kq_domain_of(dtype)][from](tile, source, count);
    element_loops[dtype].narrow(tile, count);
}

void kq_tile_fill(kq_domain domain, void *tile, uint64_t number, int count)
{
    if (domain == KQ_DOMAIN_f32) {
        number |= number << 32;
        count = (count + 1) / 2;
    }
    for (int i = 0; i < count; i++)
        memcpy((char *)tile + i * sizeof number, &number, sizeof number);
}
