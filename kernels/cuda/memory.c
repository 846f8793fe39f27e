#include "common/limits.h"
#include "kernels/cuda/gpu.h"

#define SLAB_BYTES (2 * KQ_MIB)
#define LARGEST_SLOT_BYTES (SLAB_BYTES / 8) /* a larger state has an allocation of its own */

static CUresult try_allocate(kq_gpu *gpu, kq_area *area, size_t size)
{
    CUdeviceptr address = 0;
    if (size > gpu->base.stats.memory_bytes - gpu->used_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = nv.cuMemAlloc(&address, size);
    if (result == CUDA_SUCCESS) {
        *area = (kq_area){address, size};
        gpu->used_bytes += size;
    }
    return result;
}

void kq_gpu_release(kq_gpu *gpu, kq_area *area)
{
    if (area->address)
        nv.cuMemFree(area->address);
    gpu->used_bytes -= area->size;
    *area = (kq_area){0};
}

bool kq_gpu_allocate(kq_gpu *gpu, kq_area *area, size_t size, kq_error *err)
{
    CUresult result = try_allocate(gpu, area, size);
    for (int i = KQ_LANES - 1; i >= 0 && result == CUDA_ERROR_OUT_OF_MEMORY; i--) {
        if (gpu->lanes[i].is_busy || !gpu->lanes[i].arena.size)
            continue;
        kq_gpu_release(gpu, &gpu->lanes[i].arena);
        result = try_allocate(gpu, area, size);
    }
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return kq_cuda_ok(result, "allocate", err);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    nv.cuMemGetInfo(&free_bytes, &total_bytes);
    kq_report_out_of_memory(size, MIN(free_bytes, gpu->base.stats.memory_bytes - gpu->used_bytes),
                            err);
    return false;
}

/* Growing waits for the device and outdates graphs, so it is made rare. */
static size_t with_room_to_grow(size_t size)
{
    return kq_round_up(size + MIN(size, 256 * KQ_MIB), SLAB_BYTES);
}

void kq_pinned_release(kq_area *area)
{
    if (area->address)
        nv.cuMemFreeHost((void *)area->address);
    *area = (kq_area){0};
}

bool kq_pinned_reserve(kq_area *area, size_t size, kq_error *err)
{
    if (size <= area->size)
        return true;
    kq_pinned_release(area);
    void *memory = NULL;
    size = with_room_to_grow(size);
    if (!kq_cuda_ok(nv.cuMemHostAlloc(&memory, size, 0), "allocate", err))
        return kq_fail_in(err, "%zu bytes of pinned host memory needed", size);
    *area = (kq_area){(uintptr_t)memory, size};
    return true;
}

bool kq_lane_reserve(kq_gpu *gpu, kq_gpu_lane *lane, size_t arena_bytes, size_t staging_bytes,
                     kq_error *err)
{
    if (arena_bytes > lane->arena.size || staging_bytes > lane->staging.size)
        lane->placement++;
    if (arena_bytes > lane->arena.size) {
        kq_gpu_release(gpu, &lane->arena);
        if (try_allocate(gpu, &lane->arena, with_room_to_grow(arena_bytes)) != CUDA_SUCCESS &&
            !kq_gpu_allocate(gpu, &lane->arena, arena_bytes, err))
            return false;
    }
    return kq_pinned_reserve(&lane->staging, staging_bytes, err);
}

static size_t slot_bytes(const kq_state *state)
{
    return kq_round_up(state->size, KQ_BLOCK_ALIGNMENT);
}

static GArray *free_slots_for(kq_gpu *gpu, const kq_state *state)
{
    void *key = GSIZE_TO_POINTER(slot_bytes(state));
    GArray *slots = g_hash_table_lookup(gpu->free_slots, key);
    if (!slots) {
        slots = g_array_new(false, false, sizeof(uintptr_t));
        g_hash_table_insert(gpu->free_slots, key, slots);
    }
    return slots;
}

bool kq_slot_take(kq_gpu *gpu, kq_state *state, kq_error *err)
{
    size_t size = slot_bytes(state);
    kq_area area = {0};
    if (size > LARGEST_SLOT_BYTES) {
        bool ok = kq_gpu_allocate(gpu, &area, size, err);
        state->address = area.address;
        return ok;
    }
    GArray *slots = free_slots_for(gpu, state);
    if (slots->len == 0) {
        if (!kq_gpu_allocate(gpu, &area, SLAB_BYTES, err))
            return false;
        g_array_append_val(gpu->slabs, area);
        for (uintptr_t at = area.address; at + size <= area.address + area.size; at += size)
            g_array_append_val(slots, at);
    }
    state->address = g_array_index(slots, uintptr_t, slots->len - 1);
    g_array_set_size(slots, slots->len - 1);
    return true;
}

void kq_slot_return(kq_gpu *gpu, kq_state *state)
{
    if (slot_bytes(state) > LARGEST_SLOT_BYTES)
        kq_gpu_release(gpu, &(kq_area){state->address, slot_bytes(state)});
    else
        g_array_append_val(free_slots_for(gpu, state), state->address);
    state->address = 0;
}
